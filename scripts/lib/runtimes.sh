# shellcheck shell=bash
# What Debian lacks for the tests: other versions of runtimes, and packages from PyPI.

# The tests run as root, whoever installs these, so they are in nobody's home.
dev_tools=/opt/rootward-dev
# Debian has 3.11. A "t" marks a build without the GIL.
python_versions=(3.10 3.12 3.13 3.14 3.14t)
# Debian has no .NET. The newest is the SDK, whose compiler builds the tests for the oldest.
dotnet_versions=(dotnet8 dotnet10)
# Those of other runtimes, which only `scripts/check --all` tests.
other_versions=(java8 java11 java21 java25 node18 node22 node24 node26
    perl5.44 php7.4 php8.5 ruby3.4 ruby4.0 erlang27 erlang29 dotnet9 luajit-openresty go1.23 go1.26)
# What Debian's own Node needs, besides its library.
debian_node_packages=(libc-ares2 libuv1 node-acorn node-cjs-module-lexer node-undici)

make_dev_tools_folder() {
    [[ -w $dev_tools ]] || as_root install -d -o "$EUID" "$dev_tools"
}

# install_from_pypi FOLDER REQUIREMENT...
install_from_pypi() {
    [[ ! -d $dev_tools/$1 ]] || return 0
    make_dev_tools_folder
    /usr/bin/python3 -m pip install --quiet --only-binary :all: --root-user-action ignore \
        --target "$dev_tools/$1" "${@:2}"
}

# missing_runtimes [--versions | --bench]: the folders, such as python3.13 or java21, that are not installed.
missing_runtimes() {
    local folder folders=("${python_versions[@]/#/python}" "${dotnet_versions[@]}")
    [[ ${1:-} != --versions ]] || folders+=("${other_versions[@]}")
    [[ ${1:-} != --bench ]] || folders=("${dotnet_versions[@]}" python3.13 rbspy0.45 samply0.13)
    for folder in "${folders[@]}"; do
        [[ -d $dev_tools/$folder/bin ]] || echo "$folder"
    done
}

# Debian's Node 18 is unpacked, since a machine that has another Node cannot install it.
unpack_debian_node() {
    local version folder
    version=$(apt-cache madison libnode108 | awk 'NR == 1 { print $3 }')
    [[ -n $version ]] || return 0
    install_missing "${debian_node_packages[@]}"
    folder=$(mktemp -d)
    (cd "$folder" && apt-get download -qq {nodejs,libnode108}"=$version" 2>/dev/null)
    find "$folder" -name '*.deb' -exec dpkg-deb --extract {} "$folder" \;
    install -D "$folder"/usr/lib/*/libnode.so.108 "$dev_tools/node18/lib/libnode.so.108"
    install -D "$folder/usr/bin/node" "$dev_tools/node18/bin/node"
    rm -r "$folder"
}

# install_runtimes [--versions | --bench]
install_runtimes() {
    local folder version wanted missing
    mapfile -t missing < <(missing_runtimes "$@")
    if ((${#missing[@]} > 0)) && ! command -v micromamba >/dev/null; then
        echo "setup: going on without ${missing[*]}. For their tests, install micromamba."
        return
    fi
    for folder in "${missing[@]}"; do
        make_dev_tools_folder
        echo "setup: installing $folder"
        version=${folder#"${folder%%[0-9]*}"}
        # With --no-deps, the system's libraries serve for the little that the tests use.
        case $folder in
        node18) unpack_debian_node && continue ;;
        dotnet10) wanted=("dotnet-sdk=$version.*") ;;
        dotnet*) wanted=("dotnet-runtime=$version.*") ;;
        go*) wanted=("go-nocgo=$version.*") ;;
        luajit*) wanted=("$folder") ;;
        perl* | php* | ruby* | erlang* | rbspy* | samply*) wanted=("${folder%"$version"}=$version.*") ;;
        node*) wanted=("nodejs=$version.*") ;;
        java*) wanted=(--no-deps "openjdk=$version.*") ;;
        python3.1[0-2]) wanted=(--no-deps "python=$version.*=*_cpython") ;;
        *) wanted=(--no-deps "python=${version%t}.*=*_cp${version/./}") ;;
        esac
        micromamba create --quiet --yes --no-pyc --override-channels -c conda-forge \
            --prefix "$dev_tools/$folder" "${wanted[@]}"
    done
}

# The viewers that read our exports. Perfetto's own reader is in no package, so its schema serves.
install_viewers() {
    install_from_pypi perfetto 'perfetto==0.59.*' protobuf
    [[ -d $dev_tools/viewers || ! -d $dev_tools/node24 ]] ||
        PATH=$dev_tools/node24/bin:$PATH npm install --silent --ignore-scripts \
            --prefix "$dev_tools/viewers" @firefox-devtools/profiler-cli@0.10 speedscope@1.25
}
