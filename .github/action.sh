#!/usr/bin/env bash
# The body of the GitHub Action. action.yml passes each input as a variable.
set -euo pipefail
shopt -s globstar nullglob

specs=()
while IFS= read -r pattern; do
  if [[ -e $pattern ]]; then
    specs+=("$pattern")
  elif [[ -n $pattern ]]; then
    # A pattern that matches nothing is passed on, so that reinproof reports it.
    IFS=
    # shellcheck disable=SC2206
    matches=($pattern)
    unset IFS
    specs+=("${matches[@]:-$pattern}")
  fi
done <<<"${INPUT_SPECS//$'\r'/}"

arguments=(check)
if [[ -n $INPUT_BASELINE ]]; then
  arguments=(regress --baseline "$INPUT_BASELINE" --tolerance "$INPUT_TOLERANCE")
  arguments+=(--markdown "$GITHUB_STEP_SUMMARY")
  [[ -z $INPUT_TRUST ]] || arguments+=(--trust "$INPUT_TRUST")
fi
arguments+=(--out "$INPUT_OUT" --junit "$INPUT_OUT/junit.xml")
[[ -z $INPUT_TIMEOUT ]] || arguments+=(--timeout "$INPUT_TIMEOUT")
while read -r module; do
  [[ -z $module ]] || arguments+=(--import "$module")
done <<<"${INPUT_IMPORTS//$'\r'/}"

# The runner obeys lines that begin with "::", and a file name could.
token=$(python -c 'import secrets; print(secrets.token_hex(16))')
echo "::stop-commands::$token"
trap 'echo "::$token::"' EXIT
reinproof "${arguments[@]}" -- "${specs[@]}" 2>&1
