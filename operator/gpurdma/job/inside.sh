# Prints what a process in this container finds, each fact ended by a NUL. It runs nothing but the shell's own commands,
# as an image may have no others, and it writes nothing.
# Arguments: the variables to print, those to print without their values, NCCL's file or nothing, and how the names of
# the libraries' files start.
shown=$1 private=$2 conf=$3 libraries=$4

for name in $shown $private; do
    eval "isset=\${$name+yes}"
    [ "$isset" ] || continue
    case " $shown " in
    *" $name "*) eval "printf 'variable %s %.512s\\0' $name \"\$$name\"" ;;
    *) printf 'private %s\0' "$name" ;;
    esac
done

[ -f "$conf" ] && [ -r "$conf" ] && while IFS='=' read -r name value || [ "$name" ]; do
    case $name in *" "*) continue ;; esac
    case " $shown $private " in *" $name "*) printf 'conf %s %.512s\0' "$name" "$value" ;; esac
done <"$conf"

# The last part of the path that a link leads to.
target() {
    found=
    cd -P "$1" 2>/dev/null && found=${PWD##*/}
}

# A RoCE port's GIDs. Linux shows those of every network namespace, so each comes with its interface.
gids() {
    port=/sys/class/infiniband/$1/ports/1 layer=
    [ -r "$port/link_layer" ] && read -r layer <"$port/link_layer"
    [ "$layer" = Ethernet ] && [ -r "$port/gids/0" ] || return
    roce=yes
    printf 'roce %s\0' "$1"
    for entry in "$port"/gids/*; do
        gid= type= interface= index=${entry##*/}
        read -r gid <"$entry"
        case $gid in *[1-9a-f]*) ;; *) continue ;; esac
        read -r type <"$port/gid_attrs/types/$index"
        read -r interface <"$port/gid_attrs/ndevs/$index"
        printf 'gid %s %s %s %s %s\0' "$1" "$index" "$gid" "$interface" "$type"
    done 2>/dev/null
}

roce=
for file in /dev/infiniband/uverbs*; do
    [ -c "$file" ] || continue
    sysfs=/sys/class/infiniband_verbs/${file##*/} name= opens=no
    [ -r "$sysfs/ibdev" ] && read -r name <"$sysfs/ibdev"
    # The device cgroup refuses only at open.
    (exec 3<>"$file") 2>/dev/null && opens=yes
    target "$sysfs/device" && pci=$found || pci=
    target "$sysfs/device/physfn"
    printf 'device %s %s %s %s %s\0' "$file" "$opens" "$pci" "$found" "$name"
    gids "$name"
done

# The interfaces and addresses of its own network namespace.
if [ "$roce" ]; then
    while IFS=': ' read -r name _; do printf 'interface %s\0' "$name"; done </proc/net/dev
    while read -r address _; do printf 'address %s\0' "$address"; done </proc/net/if_inet6
    while read -r first second third; do
        [ "$first $second $third" = "/32 host LOCAL" ] && printf 'address %s\0' "$address"
        case $first in "|--") address=$second ;; esac
    done </proc/net/fib_trie
fi 2>/dev/null

# The far ends of the first TCP connections that are established in it.
for table in /proc/net/tcp /proc/net/tcp6; do
    lines=0
    while [ "$lines" -lt 500 ] && read -r _ _ far state _; do
        lines=$((lines + 1))
        [ "$state" = 01 ] && printf 'connection %s\0' "${far%:*}"
    done <"$table"
done 2>/dev/null

for folder in /proc/driver/nvidia/gpus/*; do
    [ -r "$folder/information" ] && while read -r first second minor; do
        [ "$first $second" = "Device Minor:" ] && [ -c "/dev/nvidia$minor" ] && printf 'gpu %s\0' "${folder##*/}"
    done <"$folder/information"
done
for file in /dev/dri/renderD*; do
    [ -c "$file" ] && target "/sys/class/drm/${file##*/}/device" && printf 'gpu %s\0' "$found"
done

[ -r /proc/self/status ] && while read -r key first second _; do
    case $key in
    Uid:) printf 'user %s\0' "$second" ;;
    CapEff:) printf 'capabilities %s\0' "$first" ;;
    esac
done </proc/self/status
[ -r /proc/self/uid_map ] && read -r _ _ count </proc/self/uid_map && printf 'users %s\0' "$count"
[ -r /proc/self/limits ] && while read -r _ what _ soft hard _; do
    [ "$what" = locked ] && printf 'memlock %s %s\0' "$soft" "$hard"
done </proc/self/limits

# The communication libraries that its processes have loaded. A shell reads slowly, so it stops after so many lines.
lines=0
for process in /proc/[0-9]*; do
    [ "$lines" -lt 20000 ] && [ "$process/ns/mnt" -ef /proc/self/ns/mnt ] || continue
    while read -r _ rights _ _ _ file; do
        lines=$((lines + 1))
        [ "$rights" = r-xp ] || continue
        case $file in */mooncake/engine*.so) printf 'mapped mooncake\0' ;; esac
        for start in $libraries; do
            case ${file##*/} in "$start"*) printf 'mapped %s\0' "${file##*/}" ;; esac
        done
    done <"$process/maps"
done 2>/dev/null

# Only the files' own names are printed, as a folder's may come from a Secret.
search() {
    [ -e "$1/libibverbs.so.1" ] && printf 'libibverbs\0'
    for file in "$1"/libibverbs/lib*-rdmav*.so "$1"/lib*-rdmav*.so "$1/libefa.so.1"; do
        [ -e "$file" ] && printf 'provider %s\0' "${file##*/}"
    done
    for file in "$1"/libuct.so* "$1"/ucx/libuct_*.so* "$1"/libfabric.so.1.*; do
        [ -e "$file" ] && printf 'installed %s\0' "${file##*/}"
    done
}
for folder in /usr/lib/*-linux-gnu /lib/*-linux-gnu /usr/lib64 /lib64 /usr/lib /lib /usr/local/lib /usr/local/lib64 \
    /opt/amazon/efa/lib /opt/amazon/efa/lib64 /opt/hpcx/ucx/lib /usr/local/ucx/lib /opt/ucx/lib \
    /opt/conda/lib "${CONDA_PREFIX:-/opt/conda}/lib"; do
    search "$folder"
done
for list in /etc/ld.so.conf /etc/ld.so.conf.d/*.conf; do
    [ -f "$list" ] && [ -r "$list" ] && while read -r folder || [ "$folder" ]; do
        case $folder in /*) search "$folder" ;; esac
    done <"$list"
done
IFS=:
for folder in $LD_LIBRARY_PATH; do
    search "$folder"
done

printf 'end\0'
