# Runs inside the container, in the desktop's shell, since an image may have none.
#
# Apptainer exits with 255 when it fails, and so may a job. So Apptainer's standard error is a
# status file, and the job's own is descriptor 8. This script writes there how far it got.
# Descriptor 9 is only for Apptainer to hold.
#
# Arguments: HOME, "exec" or "run", and the job's command. "run" goes through the image's own.
export HOME="$1"
mode=$2
shift 2

command -v shopt >/dev/null && shopt -s execfail # or bash would skip the trap
trap 'echo "lull: exec failed $?" >&2' EXIT
echo "lull: entered" >&2

runscript=/.singularity.d/runscript
{
    if [ "$mode" = run ]; then
        first= second=
        [ -f $runscript ] && { read -r first; read -r second; } <$runscript
        case $second in
        OCI_ENTRYPOINT=*) SINGULARITY_NO_EVAL=1 && . $runscript ;;
        *) set -- $runscript "$@" ;;
        esac
    fi
    exec "$@"
} 2>&8 8>&- 9<&-
