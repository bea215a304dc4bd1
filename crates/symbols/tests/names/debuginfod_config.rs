//! What debuginfod-client-config(7) and curl(1) say of a client, against mock servers on loopback.

use std::time::Duration;

use rootward_http::mock::{Request, Server, answer};
use rootward_symbols::{Options, SymbolLoader};

use crate::workshop::{NESTED, Workshop, chain};

/// Two stripped programs, `a` and `b`, whose debug files lie in `the tree` as a server has them.
struct Bench(Workshop);

impl Bench {
    fn new() -> Self {
        Self(Workshop::new(
            "for app in a b; do
                 id=$(printf \"$app%.0s\" {1..40}); mkdir -p \"the tree/buildid/$id\"
                 gcc -O2 -g nested.c -o $app -Wl,--build-id=0x$id
                 cp $app \"the tree/buildid/$id/debuginfo\"; strip $app
             done",
        ))
    }

    /// Serves the tree, except where `instead` gives an answer.
    fn server(
        &self,
        instead: impl Fn(&Request) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Server {
        let tree = self.0.path("the tree");
        Server::start(move |request| {
            instead(request).unwrap_or_else(|| {
                let place = &request.line[request.line.find("buildid/").unwrap()..];
                answer(200, "", &std::fs::read(tree.join(place)).unwrap())
            })
        })
    }

    fn options(&self, urls: &str, variables: &[(&str, &str)]) -> Options {
        Options {
            debuginfod_urls: urls.split(' ').map(String::from).collect(),
            variables: (variables.iter().map(|&(k, v)| (k.into(), v.into()))).collect(),
            ..Options::default()
        }
    }

    /// The programs that got their names, and the warnings.
    fn run_with(&self, options: Options) -> (String, String) {
        let (loader, trap) = (SymbolLoader::new(options), self.0.trap("a"));
        let is_named = |app: &&str| chain(&mut loader.load(&self.0.live(app)), trap) == NESTED;
        let named = ["a", "b"].into_iter().filter(is_named).collect();
        (named, loader.warnings().join("\n"))
    }

    #[track_caller]
    fn check(&self, urls: &str, variables: &[(&str, &str)], named: &str, warning: &str) {
        let (got, said) = self.run_with(self.options(urls, variables));
        assert_eq!(got, named, "{said}");
        assert!(said.contains(warning) && !said.contains("secret"), "{said}");
        assert_eq!(
            said.lines().count(),
            usize::from(!warning.is_empty()),
            "{said}"
        );
    }
}

fn status(code: u16) -> Vec<u8> {
    answer(code, "", b"")
}

fn is_for_a(request: &Request) -> bool {
    request.line.contains("/aaaa")
}

fn pause_if(condition: bool, seconds: u64) -> Option<Vec<u8>> {
    std::thread::sleep(Duration::from_secs(if condition { seconds } else { 0 }));
    None
}

#[test]
fn a_failure_is_retried_and_costs_at_most_its_own_file() {
    let bench = Bench::new();
    for bad in [status(503), status(429), Vec::new()] {
        let server = bench.server(move |it| (it.number == 0).then(|| bad.clone()));
        bench.check(&server.url, &[], "ab", "");
    }
    for (code, limit, tries, warning) in [
        (503, "", 3, "503"),
        (503, "0", 1, "503"),
        (403, "4", 5, "403"),
        (406, "", 1, "larger"),
        (501, "", 1, ""),
    ] {
        let server = bench.server(move |it| is_for_a(it).then(|| status(code)));
        bench.check(
            &server.url,
            &[("DEBUGINFOD_RETRY_LIMIT", limit)],
            "b",
            warning,
        );
        assert_eq!(server.requests().len(), tries + 1);
    }
}

#[test]
fn a_slow_first_byte_is_waited_for_as_the_variables_say() {
    let bench = Bench::new();
    let slow = bench.server(|it| pause_if(is_for_a(it), 4));
    let hurried = |urls: &str, variables: &[(&str, &str)]| {
        bench.run_with(Options {
            download_time_limit: Duration::from_secs(10),
            ..bench.options(urls, variables)
        })
    };
    assert_eq!(hurried(&slow.url, &[]), ("ab".into(), String::new()));
    for name in ["DEBUGINFOD_TIMEOUT", "DEBUGINFOD_MAXTIME"] {
        bench.check(&slow.url, &[(name, "2")], "b", name);
    }
    let (hanging, good) = (bench.server(|_| pause_if(true, 60)), bench.server(|_| None));
    assert_eq!(
        hurried(&format!("{} {}", hanging.url, good.url), &[]).0,
        "ab"
    );
    assert_eq!(hanging.requests().len(), 1);
    bench.check(&good.url, &[("DEBUGINFOD_TIMEOUT", "-1")], "ab", "");
    bench.check(
        &good.url,
        &[("DEBUGINFOD_TIMEOUT", "5s")],
        "ab",
        "whole number",
    );
}

#[test]
fn urls_may_be_tagged_bare_or_files() {
    let bench = Bench::new();
    let (signed, plain) = (bench.server(|_| None), bench.server(|_| None));
    let fedora = format!("ima:enforcing {} ima:ignore", signed.url);
    bench.check(&fedora, &[], "", "IMA signatures");
    bench.check(
        &format!("{fedora} {}/", plain.url),
        &[],
        "ab",
        "IMA signatures",
    );
    assert!(signed.requests().is_empty());
    bench.check(&format!("ima:ignore {}", plain.address), &[], "ab", "");
    let tree = format!("file://{}", bench.0.path("the%20tree").display());
    bench.check(&tree, &[], "ab", "");
    bench.check(&format!("{tree}/gone"), &[], "", "No such file");
    bench.check("ftp://me:secret@127.0.0.1", &[], "", "give an http://");
}

#[test]
fn a_file_over_the_size_limit_is_skipped_however_it_is_announced() {
    let bench = Bench::new();
    let unannounced = [&b"HTTP/1.1 200 OK\r\n\r\n"[..], &[0; 200]].concat();
    for server in [
        bench.server(|_| None),
        bench.server(move |_| Some(unannounced.clone())),
    ] {
        let name = "DEBUGINFOD_MAXSIZE";
        bench.check(&server.url, &[(name, "100")], "", name);
        assert_eq!(
            server.requests()[1].header("x-debuginfod-maxsize"),
            Some("100")
        );
    }
}

#[test]
fn headers_go_to_the_server_and_not_to_where_it_redirects() {
    let bench = Bench::new();
    let store = bench.server(|_| None);
    let url = store.url.clone();
    let server = Server::start(move |it| match it.header("authorization") {
        Some("Bearer secret") => answer(302, &format!("Location: {url}{}\r\n", &it.line[4..]), b""),
        _ => status(401),
    });
    bench.check(&server.url, &[], "", "DEBUGINFOD_HEADERS_FILE");
    let path = bench.0.path("headers");
    let set = [("DEBUGINFOD_HEADERS_FILE", path.to_str().unwrap())];
    bench.check(&store.url, &set, "ab", "cannot read");
    std::fs::write(&path, " \nAuthorization: Bearer secret\r\nsecret\n").unwrap();
    bench.check(&server.url, &set, "ab", "line 3");
    assert!((store.requests().iter()).all(|it| it.header("authorization").is_none()));
}

#[test]
fn a_miss_is_remembered_for_its_server_and_for_a_time() {
    let bench = Bench::new();
    let (empty, full) = (Server::start(|_| status(404)), bench.server(|_| None));
    let home = bench.0.path("");
    let run = |url: &str| {
        let set = [("DEBUGINFOD_CACHE_PATH", home.to_str().unwrap())];
        let (named, _) = bench.run_with(Options {
            cache_dir: Some(bench.0.path("cache")),
            ..bench.options(url, &set)
        });
        (named.len(), empty.requests().len())
    };
    assert_eq!([run(&empty.url), run(&empty.url)], [(0, 2); 2]);
    bench.0.run("touch -d '11 minutes ago' cache/debuginfod/a*");
    assert_eq!(run(&empty.url), (0, 3));
    bench.0.run("echo 0 >cache_miss_s");
    assert_eq!(run(&empty.url), (0, 5));
    bench.0.run("rm cache_miss_s");
    assert_eq!(run(&full.url), (2, 5));
}

#[test]
fn proxies_are_chosen_as_by_curl() {
    let bench = Bench::new();
    let (server, proxy) = (bench.server(|_| None), bench.server(|_| None));
    let plain = ("http_proxy", &*proxy.url);
    for set in [
        &[("HTTPS_PROXY", &*proxy.url), ("HTTP_PROXY", &*proxy.url)],
        &[plain, ("NO_PROXY", "localhost, 127.0.0.1")],
        &[plain, ("no_proxy", "127.0.0.0/8")],
    ] {
        bench.check(&server.url, set, "ab", "");
    }
    assert!(proxy.requests().is_empty());
    bench.check(&server.url, &[plain], "ab", "");
    let forwarded = format!("GET {}/buildid/", server.url);
    assert!(proxy.requests()[1].line.starts_with(&forwarded));
    let socks = [("ALL_PROXY", "socks5://me:secret@127.0.0.1")];
    bench.check(&server.url, &socks, "", "ALL_PROXY must be");
    assert_eq!(server.requests().len(), 6);
}
