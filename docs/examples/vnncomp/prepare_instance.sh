#!/bin/sh
# VNN-COMP calls this before each instance, with: v1 CATEGORY NETWORK QUERY. There is nothing to prepare.
[ "$1" = v1 ]
