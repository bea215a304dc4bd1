//! Serves one page over HTTP. The process is privileged, so a client gets little time and memory.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::Context;

const PATIENCE: Duration = Duration::from_secs(2);
const REQUEST_LIMIT: usize = 8192;
/// So that a few silent clients do not keep a scraper waiting.
const THREADS: usize = 4;

pub(crate) fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).with_context(|| {
        format!("cannot serve metrics at {address}; choose another with --metrics")
    })
}

pub(crate) fn serve(listener: &TcpListener, page: impl Fn() -> String + Sync) {
    let work = || {
        for client in listener.incoming() {
            match client {
                Ok(client) => drop(answer(client, &page)),
                // Descriptors have run out, most likely.
                Err(_) => std::thread::sleep(PATIENCE),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..THREADS {
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
}

fn answer(mut client: TcpStream, page: impl Fn() -> String) -> io::Result<()> {
    let (status, body) = match read_request(&mut client)? {
        (method, _) if method != "GET" => ("405 Method Not Allowed", String::new()),
        (_, path) if path.split('?').next() == Some("/metrics") => ("200 OK", page()),
        _ => ("404 Not Found", "The metrics are at /metrics.\n".into()),
    };
    client.set_write_timeout(Some(PATIENCE))?;
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4\r\nAllow: GET\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    client.write_all(reply.as_bytes())
}

/// The method and the path.
fn read_request(client: &mut TcpStream) -> io::Result<(String, String)> {
    let (begun, mut bytes, mut filled) = (Instant::now(), [0; REQUEST_LIMIT], 0);
    loop {
        // Once the time is up this fails, since a timeout of zero is an error.
        client.set_read_timeout(Some(PATIENCE.saturating_sub(begun.elapsed())))?;
        match client.read(&mut bytes[filled..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => filled += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request
            .parse(&bytes[..filled])
            .map_err(io::Error::other)?
            .is_complete()
        {
            let text = |part: Option<&str>| part.unwrap_or_default().to_owned();
            return Ok((text(request.method), text(request.path)));
        }
    }
}
