#!/usr/bin/env bash
# compile.sh SOURCE FOLDER: makes FOLDER/app.dll with the SDK's compiler alone, which needs no NuGet.
set -euo pipefail
tools=/opt/rootward-dev
mkdir -p "$2"
printf -- '-r:%s\n' "$tools"/dotnet8/lib/dotnet/shared/*/*/System.*.dll | grep -v Native >"$2/references"
DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 "$tools"/dotnet10/lib/dotnet/dotnet \
    "$tools"/dotnet10/lib/dotnet/sdk/*/Roslyn/bincore/csc.dll \
    -nologo -optimize -unsafe "@$2/references" -out:"$2/app.dll" "$1"
cat >"$2/app.runtimeconfig.json" <<'JSON'
{"runtimeOptions": {
    "rollForward": "Major",
    "framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"},
    "configProperties": {"System.Globalization.Invariant": true}
}}
JSON
touch "$2"
