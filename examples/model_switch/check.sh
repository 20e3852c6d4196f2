#!/bin/sh
# Fails if the model switch hurt: check.sh LANGFUSE_EXPORT
set -eu
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
export VERDICT_STORAGE="$folder/verdict.db"

verdict import file "$1"
# Langfuse names a failed call by the model asked for, and an answered one by its snapshot.
verdict compare --fail-on-regression \
  --reference 'model=gpt-4o-mini|gpt-4o-mini-2024-07-18' \
  --current 'model=gpt-4.1-nano|gpt-4.1-nano-2025-04-14'
