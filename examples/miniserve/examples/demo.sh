set -e
python -m miniserve 1 2 3
echo "$(id -un) in $PWD has logged to $MINISERVE_LOG: $(cat "$MINISERVE_LOG")"
