# shellcheck shell=bash
# Fetches Debian's stock kernels with an apt state of our own, leaving the system's alone.

suites=(bullseye bookworm bookworm-backports trixie trixie-backports sid)
security_suites=(bookworm-security trixie-security)
# Tests load these. Neither depends on another module.
kernel_modules=(overlay loop)
# The root disk needs these, and some builds have them as modules.
boot_modules=(nvme ext4 crc32c_generic)

# use_architecture ARCH: as `uname -m` spells it. All that follows is about that one's packages.
use_architecture() {
    arch=$1 cache=${XDG_CACHE_HOME:-$HOME/.cache}/rootward-dev/$1
    # shellcheck source=scripts/lib/arch/x86_64.sh
    source "$(dirname "${BASH_SOURCE[0]}")/arch/$1.sh"
}

# gcc_for_arch: the newest.
gcc_for_arch() {
    compgen -c "$arch-linux-gnu-gcc-" | grep -E 'gcc-[0-9]+$' | sort -V | tail -1 ||
        die "there is no compiler for $arch: run scripts/setup --cross"
}

# configured_mirror LABEL: where the system's apt gets the Debian archive with that label.
configured_mirror() {
    # shellcheck disable=SC2016 # apt expands it.
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1" | sed -n 1p
}

# The lists last for a day.
update_package_lists() {
    [[ -z $(find "$cache/apt/updated" -mtime 0 2>/dev/null) ]] || return 0
    local keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    local mirror=${ROOTWARD_DEBIAN_MIRROR:-} security=${ROOTWARD_DEBIAN_SECURITY_MIRROR:-}
    if [[ -z $mirror ]]; then
        mirror=$(configured_mirror Debian)
        security=${security:-$(configured_mirror Debian-Security)}
    fi
    [[ -n $mirror ]] || die "apt knows no Debian mirror. On Debian, run 'apt-get update';" \
        "elsewhere, set ROOTWARD_DEBIAN_MIRROR to a mirror's URL (the folder that holds dists/)."
    [[ -r $keyring ]] || die "$keyring is missing: run scripts/setup --tests"

    mkdir -p "$cache/apt/lists/partial" "$cache/apt/cache"
    : >"$cache/apt/status"
    local line="deb [signed-by=$keyring target=Packages]" suite
    {
        for suite in "${suites[@]}"; do
            echo "$line $mirror $suite main"
        done
        for suite in "${security_suites[@]}"; do
            echo "$line ${security:-${mirror%/}-security} $suite main"
        done
    } >"$cache/apt/sources.list"
    # The system's settings stay, for its proxy, but not its hooks, which act on its own state.
    cat >"$cache/apt/apt.conf" <<CONF
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
APT::Architecture "$debian_arch";
APT::Update::Error-Mode "any";
Acquire::Retries "3";
Dir::State::lists "$cache/apt/lists";
Dir::State::status "$cache/apt/status";
Dir::Cache "$cache/apt/cache";
Dir::Etc::sourcelist "$cache/apt/sources.list";
Dir::Etc::sourceparts "-";
CONF
    private_apt get update
    touch "$cache/apt/updated"
}

# private_apt get|cache ARGUMENT...
private_apt() {
    # apt's own user may not enter a home folder, and says so at every download.
    LC_ALL=C "apt-$1" -c "$cache/apt/apt.conf" -o APT::Sandbox::User=root -o quiet=2 "${@:2}"
}

# versioned_dependencies PACKAGE: those that hold a kernel's image or modules.
versioned_dependencies() {
    private_apt cache depends "$1" |
        sed -nE 's/^ *Depends: (linux-(image|binary|modules)-[0-9].*)/\1/p'
}

# lock_cache: waits for other scripts that fill the cache. It lasts until this subshell ends.
lock_cache() {
    mkdir -p "$cache/kernels"
    exec {lock}>"$cache/lock"
    flock "$lock"
}

# extract_packages FOLDER PACKAGE...
extract_packages() {
    local deb
    rm -rf "$cache/download"
    mkdir -p "$cache/download"
    (cd "$cache/download" && private_apt get download "${@:2}")
    for deb in "$cache"/download/*.deb; do
        dpkg-deb --extract "$deb" "$cache/download/files"
    done
    mv "$cache/download/files" "$1"
    rm -rf "$cache/download"
}

# flavour_of NAME: how the names of its packages end.
flavour_of() {
    case $1 in
    *-rt) echo "rt-$debian_arch" ;;
    *-16k) echo "$debian_arch-16k" ;;
    *) echo "cloud-$debian_arch" ;;
    esac
}

# images NAME: the packages of that name's flavour that the archives offer, oldest first.
images() {
    private_apt cache pkgnames linux-image- |
        grep -E "^linux-image-[0-9]+\.[0-9]+\.[0-9].*-$(flavour_of "$1")$" | sort -V
}

# offered_kernels: a name for each release that the archives offer, such as 6.18 and 6.18-rt.
offered_kernels() (
    lock_cache
    update_package_lists
    local name suffix
    for suffix in '' -rt -16k; do
        { images "$suffix" || true; } | sed -E "s/^linux-image-([0-9]+\.[0-9]+).*/\1$suffix/"
    done | sort -uV | while read -r name; do
        [[ -z $(package_of "$name") ]] || echo "$name"
    done
)

# package_of NAME: the latest image whose version begins with NAME, less any -rt or -16k.
package_of() {
    local version=${1%-*} package needed
    if [[ $version == newest ]]; then
        versioned_dependencies "linux-image-$(flavour_of "$1")/trixie-backports" | grep -m1 ^linux-image-
    else
        for package in $(images "$1" | grep -E "^linux-image-${version//./\\.}[-.+]" | tac); do
            # An archive may have dropped a part of it. A cloud kernel boots without its modules.
            [[ $1 == "$version" ]] && needed='<linux-binary' || needed='<linux-[bm][io]'
            if ! private_apt cache depends "$package" | grep "$needed" >/dev/null; then
                echo "$package"
                break
            fi
        done
    fi
}

# unpack_kernel PACKAGE FOLDER: leaves vmlinuz, modules/RELEASE/ and boot-modules/ in FOLDER.
unpack_kernel() {
    local package=$1 release=${1#linux-image-} files=$cache/files kernel=$cache/kernel
    local modules=$kernel/modules/$release parts module file order=10
    echo "guest: fetching $package" >&2
    rm -rf "$files" "$kernel"
    mkdir -p "$modules" "$kernel/boot-modules"
    # Newer kernels keep their image and modules in packages of their own.
    mapfile -t parts < <(versioned_dependencies "$package")
    extract_packages "$files" "$package" "${parts[@]}"
    [[ -d $files/lib/modules ]] || ln -sT usr/lib "$files/lib"

    file=$(find "$files" -type f \( -name vmlinuz -o -name "vmlinuz-$release" \) -print -quit)
    [[ -n $file ]] || die "$package holds no kernel image"
    mv "$file" "$kernel/vmlinuz"
    if [[ -z $(find "$files" -name '*.ko*' -print -quit) ]]; then
        echo "guest: the archives no longer have its modules, so tests that load one will fail" >&2
        mv "$kernel" "$2"
        rm -rf "$files"
        return
    fi
    for module in "${kernel_modules[@]}"; do
        file=$(find "$files" -type f -name "$module.ko*" -print -quit)
        [[ -n $file ]] || die "$package holds no module $module"
        # zstdcat reads xz too, and passes on what is not compressed.
        zstdcat --force "$file" >"$modules/$module.ko"
        echo "$module.ko:" >>"$modules/modules.dep"
    done
    # It warns of lists that newer kernels keep in another package, and that we do not need.
    depmod --basedir "$files" "$release" 2>/dev/null || die "depmod cannot read $package"
    while read -r file; do
        zstdcat --force "$file" >"$kernel/boot-modules/$order.ko"
        order=$((order + 1))
    done < <(modprobe --quiet --dirname "$files" --set-version "$release" --show-depends \
        --all "${boot_modules[@]}" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
    mv "$kernel" "$2"
    rm -rf "$files"
}

# link_kernel NAME FOLDER: points NAME there, and removes what no name points to any more.
link_kernel() {
    local previous
    previous=$(readlink "$cache/kernels/$1" || true)
    ln -sfn "$2" "$cache/kernels/$1"
    if [[ -n $previous && -z $(find "$cache/kernels" -maxdepth 1 -lname "$previous") ]]; then
        rm -rf "${cache:?}/kernels/$previous"
    fi
}

# is_fresh NAME: whether its version was looked up in the last day.
is_fresh() {
    [[ -d $cache/kernels/$1/boot-modules && -n $(find "$cache/kernels/$1" -mtime 0) ]]
}

# fetch_kernel NAME: makes $cache/kernels/NAME a link to the current version.
fetch_kernel() (
    local package
    lock_cache
    ! is_fresh "$1" || return 0
    update_package_lists
    package=$(package_of "$1" || true)
    [[ -n $package ]] || die "Debian's archives have no kernel $1: see scripts/guest --list"
    if [[ ! -d $cache/kernels/$package/boot-modules ]]; then
        rm -rf "${cache:?}/kernels/$package"
        unpack_kernel "$package" "$cache/kernels/$package"
    fi
    link_kernel "$1" "$package"
)

# fetch_emulator: prints the command of a QEMU for $arch, of 8.1 or later. Until then, one CPU could
# go on running code that another had patched, which crashes a kernel that is traced.
fetch_emulator() (
    local program=qemu-system-$arch package=$emulator_package version folder
    version=$("$program" --version | sed -n 's/^QEMU emulator version \([0-9.]*\).*/\1/p')
    if dpkg --compare-versions "$version" ge 8.1; then
        echo "$program"
        return
    fi
    use_architecture "$(uname -m)"
    folder=$cache/$package
    lock_cache
    if [[ ! -d $folder ]]; then
        update_package_lists
        extract_packages "$folder" {"$package",qemu-system-data}/bookworm-backports
    fi
    printf '%s\n' "$folder/usr/bin/$program" -L "$folder/usr/share/qemu" -L /usr/share/seabios
)
