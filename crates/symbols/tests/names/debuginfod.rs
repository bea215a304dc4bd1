//! Downloads from elfutils' server, and from servers that misbehave, all on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rootward_symbols::{Options, SymbolLoader};

use crate::workshop::{NESTED, STRIP, Workshop, assert_advice, chain};

/// elfutils' debuginfod. It cannot be told to listen on loopback alone, so it runs in a network
/// namespace of its own, which holds nothing else, and a relay carries each connection there.
struct Server {
    process: Child,
    url: String,
}

const RELAY: &str = r#"
import fcntl, socket, struct, subprocess, sys, threading, time, urllib.request
outside = socket.socket(fileno=0)
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: up
subprocess.Popen(["debuginfod", "-p", "8002", "-d", ":memory:", "-F", "served"],
                 stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
for _ in range(600):
    try:
        for kind in ("debuginfo", "executable"):
            direct.open(f"http://127.0.0.1:8002/buildid/{sys.argv[1]}/{kind}")
        break
    except OSError:
        time.sleep(0.05)
else:
    sys.exit(1)
print("ready", flush=True)
def carry(source, sink):
    while data := source.recv(65536):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)
while True:
    client, server = outside.accept()[0], socket.create_connection(("127.0.0.1", 8002))
    for ends in ((client, server), (server, client)):
        threading.Thread(target=carry, args=ends).start()
"#;

impl Server {
    /// Serves the directory `served`, and waits until it knows `app`.
    fn start(shop: &Workshop) -> Self {
        shop.run("command -v debuginfod");
        let (listener, url) = listen();
        let id = shop.live("app").identity.unwrap().to_string();
        let mut process = Command::new("unshare")
            .args(["--map-root-user", "--net", "--pid", "--kill-child"])
            .args(["python3", "-c", RELAY, &id])
            .env_remove("DEBUGINFOD_URLS")
            .current_dir(shop.path(""))
            .stdin(std::os::fd::OwnedFd::from(listener))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ready = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next();
        let server = Self { process, url };
        assert!(
            ready.is_some(),
            "debuginfod did not start; this test needs root or user namespaces"
        );
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// A port that is ours while the socket lives, but on which nothing listens.
fn closed_port() -> ((TcpListener, TcpStream), String) {
    let (listener, _) = listen();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let url = format!("http://{}", stream.local_addr().unwrap());
    ((listener, stream), url)
}

/// A server that reads one request and leaves the answer to `answer`.
fn mock(answer: impl FnOnce(&TcpStream) + Send + 'static) -> String {
    let (listener, url) = listen();
    std::thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .find(String::is_empty);
        answer(&stream);
    });
    url
}

fn options(shop: &Workshop, urls: &[&str]) -> Options {
    Options {
        debuginfod_urls: urls.iter().map(|&url| url.into()).collect(),
        cache_dir: Some(shop.path("cache")),
        ..Options::default()
    }
}

#[test]
fn a_real_server_names_a_stripped_program() {
    let shop = Workshop::nested(
        "",
        &format!(
            "mkdir served; cp app twin; dwz -m served/shared app twin
             {STRIP}; mv app.debug served; cp app served; mv served/shared served/renamed
             gcc -s nested.c -o unknown"
        ),
    );
    let (trap, server) = (shop.trap("app"), Server::start(&shop));
    let (_held, down) = closed_port();
    let finished = Arc::new(Mutex::new(Vec::new()));
    let log = finished.clone();
    let loader = SymbolLoader::new(Options {
        progress: Some(Arc::new(move |download| {
            let sizes = (download.received, download.total);
            log.lock()
                .unwrap()
                .extend(download.finished.then_some(sizes));
        })),
        ..options(&shop, &[&down, &server.url])
    });
    assert_advice(&loader.load(&shop.live("unknown")), "stripped");
    let mut names = loader.load(&shop.live("app"));
    assert_eq!(chain(&mut names, trap), NESTED);
    assert_eq!(names.advice(), None);
    assert!(matches!(&loader.warnings()[..], [one] if one.contains(&down)));
    let size = shop.path("served/app.debug").metadata().unwrap().len();
    assert!(finished.lock().unwrap().contains(&(size, Some(size))));

    // With neither the program nor its segments, the server's copy of it gives the addresses.
    let mut stored = shop.stored("app");
    stored.segments.clear();
    shop.run("rm app; for file in cache/debuginfod/*; do truncate -s 2000 $file; done");
    assert_eq!(chain(&mut loader.load(&stored), trap), NESTED);

    let offline = SymbolLoader::new(options(&shop, &[&down]));
    assert_eq!(chain(&mut offline.load(&stored), trap), NESTED);
    assert_eq!(offline.warnings(), [""; 0]);
}

#[test]
fn a_bad_server_costs_one_warning() {
    let shop = Workshop::nested("", "strip -g app; gcc -O1 -g nested.c -o other");
    let other = std::fs::read(shop.path("other")).unwrap();
    let (_never_accepts, hanging) = listen();
    let header = |size: usize| format!("HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n");
    let dripping = mock(move |mut stream| {
        stream.write_all(header(1 << 20).as_bytes()).unwrap();
        while stream.write_all(b"x").is_ok() {
            std::thread::sleep(Duration::from_millis(20));
        }
    });
    let cut = mock(move |mut stream| stream.write_all(header(1 << 20).as_bytes()).unwrap());
    let wrong = mock(move |mut stream| {
        stream
            .write_all(&[header(other.len()).as_bytes(), &other].concat())
            .unwrap();
    });
    let failing = mock(|mut stream| stream.write_all(b"HTTP/1.1 503 Busy\r\n\r\n").unwrap());
    let (_held, down) = closed_port();
    for (url, cause, seconds) in [
        (down, "refused", 60),
        (hanging, "timeout", 1),
        (dripping, "timeout", 1),
        (cut, "download failed", 60),
        (wrong, "another build ID", 60),
        (failing, "503", 60),
    ] {
        let loader = SymbolLoader::new(Options {
            download_time_limit: Duration::from_secs(seconds),
            ..options(&shop, &[&url])
        });
        for _ in 0..2 {
            let mut names = loader.load(&shop.live("app"));
            assert_eq!(chain(&mut names, shop.trap("app")), ["hidden"]);
        }
        let warnings = loader.warnings();
        assert!(
            matches!(&warnings[..], [one] if one.contains(cause)),
            "{cause}: {warnings:?}"
        );
    }
    assert_eq!(shop.run("ls -A cache/debuginfod"), "");
}
