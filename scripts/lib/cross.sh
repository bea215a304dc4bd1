# shellcheck shell=bash disable=SC2154,SC2034 # It shares variables with the scripts that source it.
# Builds for another architecture than this machine's, against Debian's packages for it.

# The other architecture's system: what rootward links to, and what its guests run.
system_packages=(busybox-static coreutils dash libc6-dbg libc6-dev libelf-dev libffi-dev libgmp-dev
    libssl-dev libstdc++6 linux-perf musl-dev openssl perl python3 util-linux xz-utils zlib1g-dev
    libpython3-dev python3-greenlet python3-pygments systemtap-sdt-dev
    erlang-base luajit nodejs openjdk-17-jre-headless php-cli ruby)

# unpack_packages FOLDER PACKAGE...: bookworm's, with all that they depend on. No script of theirs
# runs, and links are made relative, so that the folder also serves as a sysroot.
unpack_packages() (
    local folder=$1 deb link
    lock_cache
    [[ $(cat "$folder.packages" 2>/dev/null) != "${*:2}" ]] || return 0
    update_package_lists
    echo "cross: unpacking $debian_arch packages" >&2
    rm -rf "$folder"{,.versions} "$cache"/apt/cache/archives/*.deb
    mkdir -p "$folder"/usr/{bin,lib,sbin}
    ln -s usr/{bin,lib,sbin} "$folder"
    private_apt get install --download-only --no-install-recommends -t bookworm "${@:2}" >/dev/null
    for deb in "$cache"/apt/cache/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$folder" --keep-directory-symlink \
            --exclude=./usr/share/{man,locale,info} --exclude '*.p_hi' --exclude '*_p.a'
        dpkg-deb --show "$deb" >>"$folder.versions"
        rm "$deb"
    done
    find "$folder" -type l -lname '/*' | while read -r link; do
        ln -sfnr "$folder$(readlink "$link")" "$link"
    done
    # Its package would have made this link.
    for link in "$folder"/usr/bin/php[0-9]*; do
        [[ ! -f $link ]] || ln -sf "${link##*/}" "$folder/usr/bin/php"
    done
    echo "${*:2}" >"$folder.packages"
)

# wrap FILE COMMAND...: makes FILE a script that runs the command, with its own arguments added.
wrap() {
    mkdir -p "${1%/*}"
    printf '#!/usr/bin/env bash\nexec %s "$@"\n' "$(printf '%q ' "${@:2}")" >"$1.$$"
    chmod +x "$1.$$"
    mv "$1.$$" "$1"
}

# find_cross_rust: puts first on PATH a Rust that has the target's standard library.
find_cross_rust() {
    local folder=$dev_tools/rust-$arch version
    [[ ! -d $(rustc --print target-libdir --target "$triple") ]] || return 0
    if [[ ! -d $folder ]]; then
        ! rustup target add "$triple" &>/dev/null || return 0
        command -v micromamba >/dev/null || die "Rust has no standard library for $triple." \
            "Install rustup or micromamba, and run this again."
        version=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' "$project/Cargo.toml")
        micromamba create --quiet --yes --no-deps --override-channels -c conda-forge --prefix "$folder" \
            {rust,rust-std-{"$triple","$(rustc --print host-tuple)"}}"=$version" >&2
    fi
    PATH=$folder/bin:$PATH
    hash -r
}

# set_up_cross_build: has cargo build for $arch, and run what it built under QEMU.
set_up_cross_build() {
    local gnu=$arch-linux-gnu variable
    system=$cache/system triple=$arch-unknown-linux-gnu
    cross_gcc=$(gcc_for_arch)
    unpack_packages "$system" "${system_packages[@]}"
    find_cross_rust
    wrap "$cache/bin/$gnu-gcc" "$cross_gcc" "--sysroot=$system" "-Wl,-rpath-link=$system/usr/lib/$gnu"
    wrap "$cache/bin/run" "qemu-$arch" -cpu max,pauth-impdef=on -L "$system"
    emulated=("$cache/bin/run")
    variable=CARGO_TARGET_$(tr 'a-z-' 'A-Z_' <<<"$triple")
    export PATH=$cache/bin:$PATH CARGO_BUILD_TARGET=$triple "${variable}_LINKER=$gnu-gcc" \
        "${variable}_RUNNER=$cache/bin/run" "PKG_CONFIG_SYSROOT_DIR_${triple//-/_}=$system" \
        "PKG_CONFIG_LIBDIR_${triple//-/_}=$system/usr/lib/$gnu/pkgconfig" \
        CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$project/target}/cross
}

# run_ghc ARGUMENT...: Debian has no GHC that cross-compiles, so its own runs under QEMU. It calls
# this machine's LLVM and linker.
run_ghc() {
    local root=$cache/ghc
    unpack_packages "$root" ghc
    if [[ ! -f $root/usr/lib/ghc/package.conf.d/package.cache ]]; then
        sed -i "s# /usr/# $root/usr/#" "$root"/var/lib/ghc/package.conf.d/*.conf
        "qemu-$arch" -L "$root" "$root/usr/lib/ghc/bin/ghc-pkg" recache \
            --global-package-db "$root/usr/lib/ghc/package.conf.d"
    fi
    "qemu-$arch" -L "$root" "$root/usr/lib/ghc/bin/ghc" "-B$root/usr/lib/ghc" "$@"
}

# with_cross_compilers COMMAND...: runs it with compilers for $arch under their usual names.
with_cross_compilers() {
    local bin=$cache/compilers gnu=$arch-linux-gnu tool
    for tool in gcc cc; do
        wrap "$bin/$tool" "$cache/bin/$gnu-gcc"
    done
    wrap "$bin/g++" "${cross_gcc/gcc/g++}" "--sysroot=$system"
    for tool in clang clang++; do
        wrap "$bin/$tool" "$(command -v "$tool")" "--target=$gnu"
    done
    wrap "$bin/rustc" "$(command -v rustc)" "--target=$triple" "-Clinker=$gnu-gcc"
    sed -E "s#(^|[ :])/usr/#\1$system/usr/#g; s#-L/usr/#-L$system/usr/#" \
        "$system/usr/lib/$arch-linux-musl/musl-gcc.specs" >"$bin/musl.specs"
    wrap "$bin/musl-gcc" "$cross_gcc" -specs "$bin/musl.specs"
    wrap "$bin/ghc" "$project/scripts/cross" --ghc
    ln -sf "$(command -v ld.lld)" "$bin/$gnu-ld.lld"
    for tool in nm objcopy objdump strip; do
        wrap "$bin/$tool" "$gnu-$tool"
    done
    PATH=$bin:$PATH GOARCH=$debian_arch CGO_ENABLED=1 CC=gcc "$@"
}
