//! What to install or pass to get more names.

use std::cmp::Reverse;
use std::io::Read;

use crate::root::RootedPath;

const DPKG_LISTS: &str = "/var/lib/dpkg/info";
/// How the paths of packaged programs start, after any `/usr`.
const PACKAGED_DIRS: [&str; 5] = ["/bin/", "/games/", "/lib", "/sbin/", "/share/"];
/// The most that is read of a target's package database, in entries and in bytes.
const ENTRIES_LIMIT: usize = 100_000;
const BYTES_LIMIT: u64 = 256 << 20;

/// Advice on how to get debug info for the file at path `home`.
pub(crate) fn how_to_get_names(home: &RootedPath, has_servers: bool) -> String {
    let install = match debian_package(home) {
        Some(package) => format!("install {}", debug_package(&package)),
        None => "build it with -g and leave it unstripped".into(),
    };
    match has_servers {
        true => format!("{install}, or pass its debug file's directory with --debug-dir"),
        false => format!(
            "{install}, pass its debug file's directory with --debug-dir, or set DEBUGINFOD_URLS"
        ),
    }
}

fn debug_package(package: &str) -> String {
    let python = package.strip_prefix("lib").unwrap_or(package);
    match python.strip_prefix("python3.") {
        Some(rest) => format!("python3.{}-dbg", rest.split('-').next().unwrap_or(rest)),
        None if package == "libc6" => "libc6-dbg".into(),
        None => format!("{package}-dbgsym"),
    }
}

/// The package that installed a file, according to the dpkg database in the same root.
fn debian_package(home: &RootedPath) -> Option<String> {
    // Packages may list /lib/x for what the kernel calls /usr/lib/x.
    let path = home.path.to_str()?;
    let short = path.strip_prefix("/usr").unwrap_or(path);
    PACKAGED_DIRS.iter().find(|dir| short.starts_with(*dir))?;
    let lines = [format!("\n{short}\n"), format!("\n/usr{short}\n")];

    let lists = home.with_path(DPKG_LISTS);
    let names = lists.list().ok()?.take(ENTRIES_LIMIT);
    let mut names: Vec<_> = names
        .filter_map(|name| Some(name.to_str()?.strip_suffix(".list")?.to_owned()))
        .collect();
    // Most files are named like their package, so few lists need reading.
    let file_name = path.rsplit('/').next()?;
    names.sort_by_cached_key(|name| {
        let pairs = name.bytes().zip(file_name.bytes());
        Reverse(pairs.take_while(|(a, b)| a == b).count())
    });

    let mut left = BYTES_LIMIT;
    let mut paths = Vec::new();
    names.iter().find_map(|name| {
        paths.clear();
        paths.push(b'\n');
        let list = lists.join(name).with_suffix("list").open().ok()?;
        left -= list.take(left).read_to_end(&mut paths).ok()? as u64;
        let paths = str::from_utf8(&paths).ok()?;
        let package = name.split(':').next()?;
        // The user will paste the package's name into a shell, so allow only safe characters.
        let valid = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
        let listed = lines.iter().any(|line| paths.contains(line));
        (listed && package.bytes().all(valid)).then(|| package.into())
    })
}
