# shellcheck shell=bash
# Lays out a guest's root file system in a folder.

# copy_path ROOT PATH: copies a file or folder to its own path. A link stays one, with its target.
copy_path() {
    local root=$1 named real
    named=$(realpath --no-symlinks -- "$2")
    real=$(realpath --canonicalize-existing -- "$2")
    mkdir -p "$root${real%/*}"
    if [[ -d $real || ! -e $root$real ]]; then
        cp -RT --preserve=mode,timestamps --remove-destination "$real" "$root$real"
    fi
    if [[ ! -e $root$named && ! -L $root$named ]]; then
        mkdir -p "$root${named%/*}"
        ln -sr "$root$real" "$root$named"
    fi
}

# linked_libraries PATH...: the loaders and libraries of every ELF file in or under these paths.
linked_libraries() {
    local file magic
    find -H "$@" -type f -print0 | while IFS= read -rd '' file; do
        if LC_ALL=C read -rd '' -n4 magic <"$file" && [[ $magic == $'\x7fELF' ]]; then
            # ldd fails on static files and on musl's, whose loader is their C library.
            ldd "$file" 2>/dev/null || true
            readelf --program-headers --wide "$file" 2>/dev/null || true
        fi
    done | sed -nE -e 's|.* => (/.*) \(0x.*|\1|p' -e 's|^\s*(/.*) \(0x.*|\1|p' \
        -e 's|.*program interpreter: (/.*)\]$|\1|p' | sort -u
}

# lay_out_root ROOT PATH...: a minimal system, with these files and their libraries. For another
# architecture, the system is all of $system.
lay_out_root() {
    local root=$1 path applet paths=("${@:2}") busybox=(/bin/busybox)
    if [[ -n ${system:-} ]]; then
        cp -a --link "$system" "$root"
        busybox=("qemu-$arch" "$system/bin/busybox")
    else
        mkdir -p "$root"/usr/{bin,lib,sbin}
        ln -s usr/{bin,lib,sbin} "$root"
        # The host's sh, because busybox's runs its own applets in place of programs on PATH.
        paths+=(/bin/sh /bin/busybox /etc/ld.so.cache)
        mapfile -t -O "${#paths[@]}" paths < <(linked_libraries "${paths[@]}")
    fi
    mkdir -p "$root"/{dev,etc,proc,root,run,sys,tmp,var/tmp}
    printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/sh >"$root/etc/passwd"
    printf '%s\n' root:x:0: nogroup:x:65534: >"$root/etc/group"
    for path in "${paths[@]}"; do
        copy_path "$root" "$path"
    done
    for applet in $("${busybox[@]}" --list); do
        [[ -e $root/bin/$applet || -L $root/bin/$applet ]] || ln -s busybox "$root/bin/$applet"
    done
    chmod 1777 "$root/tmp" "$root/var/tmp"
}

# add_libc_symbols ROOT PROGRAM: the symbols of its C library, without the DWARF that is slow to read.
add_libc_symbols() {
    local id file
    id=$(readelf --notes "$(ldd "$2" | grep -o '/\S*/libc\.so\S*')" | sed -n 's/.*Build ID: //p')
    file=/usr/lib/debug/.build-id/${id:0:2}/${id:2}.debug
    mkdir -p "$1${file%/*}"
    objcopy --strip-debug "$file" "$1$file"
}
