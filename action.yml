name: reinproof
description: Certify reinforcement-learning policies against their specs, and fail if a guarantee weakens.

inputs:
  specs:
    description: Spec files or glob patterns, one a line.
    required: true
  key:
    description: The text of the private signing key, from a secret. If empty, a throwaway key signs.
    default: ""
  baseline:
    description: A folder of certificates to compare with (`reinproof regress`). If empty, `reinproof check` runs.
    default: ""
  trust:
    description: The file of the public key that signed the baseline.
    default: ""
  tolerance:
    description: How far a radius, bound or return may fall below its baseline.
    default: 2%
  imports:
    description: Modules that register your environments, one a line.
    default: ""
  timeout:
    description: Seconds for each spec.
    default: ""
  out:
    description: The folder for the certificates and junit.xml.
    default: reinproof-results

runs:
  using: composite
  steps:
    - name: Install reinproof
      shell: bash
      # torch's CPU build comes first, since the default one brings gigabytes of CUDA libraries.
      run: |
        python -m pip install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" --no-deps \
          --index-url https://download.pytorch.org/whl/cpu torch
        python -m pip install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
    - name: Certify
      shell: bash
      # Inputs reach the script as variables, so a shell never parses them.
      env:
        REINPROOF_KEY: ${{ inputs.key }}
        INPUT_SPECS: ${{ inputs.specs }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_TRUST: ${{ inputs.trust }}
        INPUT_TOLERANCE: ${{ inputs.tolerance }}
        INPUT_IMPORTS: ${{ inputs.imports }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_OUT: ${{ inputs.out }}
      run: bash "$GITHUB_ACTION_PATH/.github/action.sh"
