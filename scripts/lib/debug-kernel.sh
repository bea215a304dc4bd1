# shellcheck shell=bash disable=SC2154 # kernels.sh sets them.
# Builds the debug guest's kernel from Debian's newest source.

debug_recipe=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../debug-kernel")

# fetch_pahole: makes $cache/pahole/run. A new kernel's BTF needs a newer one than bookworm's, so
# trixie's runs on trixie's own libraries.
fetch_pahole() {
    local libraries=$cache/pahole/usr/lib/x86_64-linux-gnu
    [[ ! -x $cache/pahole/run ]] || return 0
    rm -rf "$cache/pahole"
    extract_packages "$cache/pahole" \
        {pahole,libbpf1,libc6,libdw1t64,libelf1t64,zlib1g,libzstd1,liblzma5,libbz2-1.0}/trixie
    printf '#!/bin/sh\nexec "%s" --library-path "%s" "%s" "$@"\n' \
        "$libraries/ld-linux-x86-64.so.2" "$libraries" "$cache/pahole/usr/bin/pahole" \
        >"$cache/pahole/run"
    chmod +x "$cache/pahole/run"
}

# configure_debug_kernel MAKE...: in the source's folder.
configure_debug_kernel() {
    local option
    # With lazy preemption on offer, the kernel refuses preempt=none.
    sed -i '/select ARCH_HAS_PREEMPT_LAZY/d' arch/x86/Kconfig
    "$@" KCONFIG_ALLCONFIG="$debug_recipe/config" allnoconfig
    while read -r option; do
        grep -qxF "$option" .config || die "the debug kernel's source does not take $option"
    done < <(grep '^CONFIG_' "$debug_recipe/config")
}

# build_debug_kernel PACKAGE FOLDER: as unpack_kernel, with vmlinux and the faulty module too.
build_debug_kernel() (
    local tree=$cache/debug-source kernel=$cache/debug-kernel release module
    local make=(make --silent "-j$(nproc)" "PAHOLE=$cache/pahole/run")
    echo "guest: building the debug kernel from $1, which takes twenty minutes on two CPUs" >&2
    # A build that was cut short goes on.
    if [[ ! -f $tree/for-${2##*/} ]]; then
        rm -rf "$tree"
        extract_packages "$tree" "$1/trixie-backports"
        tar -C "$tree" --strip-components=1 -xf "$tree/usr/src/$1.tar.xz"
        (cd "$tree" && configure_debug_kernel "${make[@]}")
        touch "$tree/for-${2##*/}"
    fi
    cd "$tree" || exit
    # Others may fetch kernels meanwhile.
    flock --unlock "$lock"
    "${make[@]}" bzImage modules
    mkdir -p faulty
    cp "$debug_recipe/faulty.c" faulty
    echo 'obj-m := faulty.o' >faulty/Kbuild
    "${make[@]}" M=faulty modules

    release=$("${make[@]}" kernelrelease)
    rm -rf "$kernel"
    mkdir -p "$kernel/boot-modules" "$kernel/modules/$release"
    cp arch/x86/boot/bzImage "$kernel/vmlinuz"
    cp vmlinux "$kernel"
    for module in "${kernel_modules[@]}" faulty; do
        find . -name "$module.ko" -exec strip --strip-debug -o "$kernel/modules/$release/$module.ko" {} \;
        echo "$module.ko:" >>"$kernel/modules/$release/modules.dep"
    done
    mv "$kernel" "$2"
    rm -rf "$tree"
)

# fetch_debug_kernel: makes $cache/kernels/debug a link to a build of this source and recipe.
fetch_debug_kernel() (
    local package version name
    mkdir -p "$cache"
    exec {build_lock}>"$cache/debug-lock"
    flock "$build_lock"
    lock_cache
    update_package_lists
    package=$(private_apt cache depends linux-source/trixie-backports |
        grep -om1 'linux-source-[0-9.]*') || die "trixie-backports has no linux-source"
    version=$(private_apt cache show "$package/trixie-backports" | sed -n 's/^Version: //p')
    name=debug-${version%%[-~]*}-$(cat "$debug_recipe"/* | cksum | cut -d' ' -f1)
    if [[ ! -d $cache/kernels/$name ]]; then
        for tool in bc bison flex; do
            command -v $tool >/dev/null || die "$tool is missing: run scripts/setup --debug-kernel"
        done
        fetch_pahole
        build_debug_kernel "$package" "$cache/kernels/$name"
    fi
    link_kernel debug "$name"
)
