# shellcheck shell=bash disable=SC2154 # kernels.sh sets them.
# Builds the kernels that Debian lacks, `debug` and `64k`, from its newest source.

recipes=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../built-kernels")

# fetch_pahole: prints its path. A new kernel's BTF needs a newer one than bookworm's, so trixie's
# runs on trixie's own libraries.
fetch_pahole() (
    use_architecture "$(uname -m)"
    local libraries=$cache/pahole/usr/lib/$arch-linux-gnu
    echo "$cache/pahole/run"
    lock_cache
    [[ ! -x $cache/pahole/run ]] || return 0
    update_package_lists
    rm -rf "$cache/pahole"
    extract_packages "$cache/pahole" \
        {pahole,libbpf1,libc6,libdw1t64,libelf1t64,zlib1g,libzstd1,liblzma5,libbz2-1.0}/trixie
    printf '#!/bin/sh\nexec "%s" --library-path "%s" "%s" "$@"\n' \
        "$libraries"/ld-linux-* "$libraries" "$cache/pahole/usr/bin/pahole" \
        >"$cache/pahole/run"
    chmod +x "$cache/pahole/run"
)

# configure_kernel NAME MAKE...: in the source's folder.
configure_kernel() {
    local option
    # With lazy preemption on offer, the kernel refuses preempt=none.
    sed -i '/select ARCH_HAS_PREEMPT_LAZY/d' "arch/$kernel_arch/Kconfig"
    cat "$recipes"/{,"$1".}config >wanted.config
    "${@:2}" KCONFIG_ALLCONFIG=wanted.config allnoconfig
    while read -r option; do
        grep -qxF "$option" .config || die "the source of kernel $1 does not take $option"
    done < <(grep '^CONFIG_' wanted.config)
}

# build_kernel NAME PACKAGE FOLDER: as unpack_kernel, with vmlinux and the faulty module too.
build_kernel() (
    local tree=$cache/built-source kernel=$cache/built-kernel release module
    local make=(make --silent "-j$(nproc)" "PAHOLE=$pahole" "ARCH=$kernel_arch"
        "CROSS_COMPILE=$arch-linux-gnu-" "CC=$(gcc_for_arch)")
    echo "guest: building kernel $1 from $2, which takes twenty minutes on two CPUs" >&2
    # A build that was cut short goes on.
    if [[ ! -f $tree/for-${3##*/} ]]; then
        rm -rf "$tree"
        extract_packages "$tree" "$2/trixie-backports"
        tar -C "$tree" --strip-components=1 -xf "$tree/usr/src/$2.tar.xz"
        (cd "$tree" && configure_kernel "$1" "${make[@]}")
        touch "$tree/for-${3##*/}"
    fi
    cd "$tree" || exit
    # Others may fetch kernels meanwhile.
    flock --unlock "$lock"
    "${make[@]}" "$kernel_image" modules
    mkdir -p faulty
    cp "$recipes/faulty.c" faulty
    echo 'obj-m := faulty.o' >faulty/Kbuild
    "${make[@]}" M=faulty modules

    release=$("${make[@]}" kernelrelease)
    rm -rf "$kernel"
    mkdir -p "$kernel/boot-modules" "$kernel/modules/$release"
    cp "arch/$kernel_arch/boot/$kernel_image" "$kernel/vmlinuz"
    cp vmlinux "$kernel"
    for module in "${kernel_modules[@]}" faulty; do
        find . -name "$module.ko" \
            -exec "$arch-linux-gnu-strip" --strip-debug -o "$kernel/modules/$release/$module.ko" {} \;
        echo "$module.ko:" >>"$kernel/modules/$release/modules.dep"
    done
    mv "$kernel" "$3"
    rm -rf "$tree"
)

# fetch_built_kernel NAME: makes $cache/kernels/NAME a link to a build of this source and recipe.
fetch_built_kernel() (
    local package version folder pahole
    for tool in bc bison flex; do
        command -v $tool >/dev/null || die "$tool is missing: run scripts/setup --built-kernels"
    done
    pahole=$(fetch_pahole)
    mkdir -p "$cache"
    exec {build_lock}>"$cache/build-lock"
    flock "$build_lock"
    lock_cache
    update_package_lists
    package=$(private_apt cache depends linux-source/trixie-backports |
        grep -om1 'linux-source-[0-9.]*') || die "trixie-backports has no linux-source"
    version=$(private_apt cache show "$package/trixie-backports" | sed -n 's/^Version: //p')
    folder=$1-${version%%[-~]*}-$(cat "$recipes"/{config,"$1".config,faulty.c} | cksum | cut -d' ' -f1)
    [[ -d $cache/kernels/$folder ]] || build_kernel "$1" "$package" "$cache/kernels/$folder"
    link_kernel "$1" "$folder"
)
