//! `--open` and `--source`.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rootward_profile::{Builder, Format, Function, Line, Location, ValueType};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

use crate::harness::{Run, program, refusal, rootward, wait_until};

/// The page's lines of source, by file.
fn embedded(page: &Path) -> Vec<(String, Value)> {
    let page = fs::read_to_string(page).unwrap();
    let (_, rest) = page.split_once(r#"id="tables">"#).unwrap();
    let tables: Value = serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap();
    let files = tables["files"].as_array().unwrap().iter();
    (files.zip(tables["sources"].as_array().unwrap()))
        .filter(|(_, lines)| **lines != json!([]))
        .map(|(file, lines)| (file.as_str().unwrap().into(), lines.clone()))
        .collect()
}

/// `rootward report` in `folder`, on a profile with a sample at line 5 of each file.
fn report(folder: &Path, files: &[&str]) -> Command {
    let mut builder = Builder::new(vec![ValueType::new("samples", "count")]);
    for &file in files {
        let function = builder.function(Function {
            name: "f".into(),
            file: file.into(),
            ..Function::default()
        });
        let lines = vec![Line { function, line: 5 }];
        let location = builder.location(Location {
            module: None,
            offset: 0,
            lines,
        });
        let labels = builder.label_set(Vec::new());
        builder.add(&[location], labels, &[1]);
    }
    let mut file = fs::File::create(folder.join("in.pb.gz")).unwrap();
    builder.finish().write(Format::Pprof, &mut file).unwrap();
    let mut command = rootward();
    command.args(["report", "in.pb.gz"]).current_dir(folder);
    command
}

fn said(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    said
}

#[test]
fn a_recording_opens_as_the_invoking_user_with_its_source() {
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
    let chain = program("chain-lines");
    let (mut command, folder) = Run::prepare(&[
        "record",
        "--as-root",
        "--open",
        "--source",
        sources,
        "--",
        &chain,
        "0.1",
    ]);
    let browser = folder.path().join("browser");
    let script = "#!/bin/sh\necho $(id -u) $(id -G) $USER \"$@\" $(head -c9 \"$2\") $(cat /proc/self/oom_score_adj) >seen\nmv seen opened";
    fs::write(&browser, script).unwrap();
    for path in [&browser, folder.path()] {
        fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    }
    command.envs([
        ("SUDO_UID", "65534"),
        ("SUDO_GID", "65534"),
        ("BROWSER", "./browser --tab %s:other"),
    ]);
    let run = Run::read(folder, command.output().unwrap());

    let (opened, started) = (run.folder.path().join("opened"), Instant::now());
    while !opened.exists() && started.elapsed() < Duration::from_secs(20) {
        std::thread::sleep(Duration::from_millis(20));
    }
    let page = run.folder.path().join("rootward.html");
    let score = fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    let expected = format!(
        "65534 65534 nobody --tab {} <!DOCTYPE {score}",
        page.display()
    );
    assert_eq!(fs::read_to_string(opened).unwrap(), expected);

    let files = embedded(&page);
    assert!(
        files
            .iter()
            .any(|(_, lines)| lines.to_string().contains("middle(seconds);"))
    );
    for (file, lines) in files {
        let text = fs::read_to_string(&file).unwrap();
        assert!(file.starts_with(sources), "{file}");
        for (number, line) in serde_json::from_value::<Vec<(usize, String)>>(lines).unwrap() {
            assert_eq!(text.lines().nth(number - 1), Some(&*line));
        }
    }
}

/// An X server, and a home whose default browser is Chromium with no network.
struct Desktop {
    server: Child,
    display: String,
    home: PathBuf,
}

impl Desktop {
    const BROWSER: &str = "#!/bin/sh\ncut -d' ' -f5 /proc/$$/stat >~/group\n\
        exec chromium --no-sandbox --disable-gpu --no-first-run --disable-background-networking \
        --host-resolver-rules='MAP * ~NOTFOUND' --no-proxy-server \"$@\"";

    fn start(home: &Path) -> Self {
        let (browser, menu) = (home.join("browser"), home.join("applications"));
        fs::write(&browser, Self::BROWSER).unwrap();
        fs::set_permissions(&browser, Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(&menu).unwrap();
        let entry = format!("[Desktop Entry]\nExec={} %U\n", browser.display());
        fs::write(menu.join("test.desktop"), entry).unwrap();
        let defaults = "[Default Applications]\ntext/html=test.desktop\n";
        fs::write(menu.join("mimeapps.list"), defaults).unwrap();

        // Without -noreset, the server starts again whenever its last client leaves.
        let mut server = Command::new("Xvfb")
            .args(["-displayfd", "1", "-nolisten", "tcp", "-noreset"])
            .stdout(Stdio::piped())
            .spawn()
            .expect("apt-get install xvfb");
        let mut number = String::new();
        let mut output = BufReader::new(server.stdout.as_mut().unwrap());
        output.read_line(&mut number).unwrap();
        assert!(!number.is_empty(), "Xvfb did not start");
        Self {
            server,
            display: format!(":{}", number.trim()),
            home: home.into(),
        }
    }

    fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env_clear().env("PATH", "/usr/bin:/bin");
        for name in ["HOME", "TMPDIR", "XDG_DATA_DIRS", "XDG_CONFIG_DIRS"] {
            command.env(name, &self.home);
        }
        // In other locales, xwininfo cannot print the title.
        command.env("LC_ALL", "C.UTF-8");
        command.env("DISPLAY", &self.display)
    }

    fn windows(&self) -> String {
        let mut command = Command::new("xwininfo");
        let listed = self.enter(&mut command).args(["-root", "-tree"]).output();
        String::from_utf8_lossy(&listed.expect("apt-get install x11-utils").stdout).into()
    }
}

impl Drop for Desktop {
    fn drop(&mut self) {
        let group = fs::read_to_string(self.home.join("group")).unwrap_or_default();
        if let Some(group) = group.trim().parse().ok().and_then(Pid::from_raw) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        let _ = kill_process(Pid::from_child(&self.server), Signal::TERM);
        let _ = self.server.wait();
    }
}

#[test]
fn a_report_opens_in_the_desktops_browser() {
    let folder = tempfile::tempdir().unwrap();
    let desktop = Desktop::start(folder.path());
    let mut command = report(folder.path(), &["a.c"]);
    let said = said(
        desktop
            .enter(&mut command)
            .args(["--open", "-o", "a page #1.html"]),
    );
    assert!(!said.contains("cannot open"), "{said}");
    // The page's script gives it this title, once it has read the profile.
    wait_until("the viewer's window", || {
        desktop.windows().contains("Flame graph")
    });
    assert!(folder.path().join("group").exists());
}

#[test]
fn a_browser_that_fails_costs_only_a_message() {
    let folder = tempfile::tempdir().unwrap();
    for (browser, cause) in [("", "no desktop"), ("./absent", "cannot run ./absent")] {
        let mut command = report(folder.path(), &["a.c"]);
        command.env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY");
        let said = said(command.arg("--open").env("BROWSER", browser));
        assert!(
            said.contains("cannot open rootward-report.html") && said.contains(cause),
            "{said}"
        );
        fs::remove_file(folder.path().join("rootward-report.html")).unwrap();
    }
}

#[test]
fn source_comes_only_from_regular_files_in_the_directory() {
    let folder = tempfile::tempdir().unwrap();
    let (tree, page) = (folder.path().join("tree"), folder.path().join("out.html"));
    fs::create_dir(&tree).unwrap();
    fs::write(
        tree.join("a.c"),
        b"\xef\xbb\xbf1\r\n2\r\n\t3\r\n\r\n5\xff\r\n6\x1b\r\n7\r\n8\r\n9\r\n",
    )
    .unwrap();
    let outside = folder.path().join("outside.c");
    fs::write(&outside, "private\n".repeat(9)).unwrap();
    symlink(&outside, tree.join("absolute.c")).unwrap();
    symlink("../outside.c", tree.join("relative.c")).unwrap();
    assert!(
        Command::new("mkfifo")
            .arg(tree.join("pipe.c"))
            .status()
            .unwrap()
            .success()
    );
    fs::File::create(tree.join("huge.c"))
        .unwrap()
        .set_len(65 << 20)
        .unwrap();
    let files = [
        "./a.c",
        "/build/obj/../a.c",
        "/elsewhere/a.c",
        "../a.c",
        "../outside.c",
        outside.to_str().unwrap(),
        "absolute.c",
        "relative.c",
        "pipe.c",
        "huge.c",
    ];
    let embed =
        |source| said(report(folder.path(), &files).args(["-o", "out.html", "--source", source]));
    let lines = json!([
        [2, "2"],
        [3, "\t3"],
        [4, ""],
        [5, "5\u{fffd}"],
        [6, "6\\u{1b}"],
        [7, "7"],
        [8, "8"]
    ]);

    assert!(embed("tree").contains("huge.c: source is left out"));
    assert_eq!(embedded(&page), [("./a.c".into(), lines.clone())]);
    embed("/build=tree");
    assert_eq!(embedded(&page), [("/build/obj/../a.c".into(), lines)]);
    assert!(embed("/other=tree").contains("none of the profile's source files is in tree"));
    assert_eq!(embedded(&page), []);
}

#[test]
fn source_that_cannot_be_shown_is_refused_before_the_command_starts() {
    for (options, cause) in [
        (&["--source", "absent"][..], "cannot read source in absent"),
        (&["--source", "/dev/null"], "Not a directory"),
        (
            &["--source", ".", "-o", "out.svg"],
            "only the viewer shows source",
        ),
    ] {
        let said = refusal(
            &[&["record"], options, &["--", "touch", "started"]].concat(),
            1,
        );
        assert!(said.contains(cause), "{said}");
    }
}
