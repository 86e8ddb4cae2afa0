# NAME [COMMAND...]: runs the command in a cgroup of that name, or with no command removes the cgroup.
# Two test hosts in one cgroup would each take the other's units for their own.
name=$1
shift
for tree in $(awk '$3 == "cgroup2" || $4 ~ /name=systemd/ { print $2 }' /proc/mounts); do
    if [ $# -eq 0 ]; then
        [ ! -d "$tree/$name" ] || find "$tree/$name" -depth -type d -exec rmdir {} + 2>/dev/null || true
    else
        mkdir -p "$tree/$name" && echo $$ >"$tree/$name/cgroup.procs"
    fi
done
exec "$@"
