//! A server on loopback, for tests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// What a client sent.
#[derive(Clone, Debug)]
pub struct Request {
    /// How many came before it.
    pub number: usize,
    /// The method and the target.
    pub line: String,
    /// The body, as it was sent.
    pub body: Vec<u8>,
    headers: Vec<String>,
}

impl Request {
    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut pairs = self.headers.iter().filter_map(|it| it.split_once(':'));
        let (_, value) = pairs.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(value.trim())
    }

    fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let lines = (&mut reader).lines().map_while(Result::ok);
        let mut lines = lines.take_while(|line| !line.is_empty());
        let mut request = Self {
            number: 0,
            line: lines.next()?.rsplit_once(' ')?.0.into(),
            body: Vec::new(),
            headers: lines.collect(),
        };
        let length = request.header("content-length").unwrap_or("0");
        request.body = vec![0; length.parse().ok()?];
        reader.read_exact(&mut request.body).ok()?;
        Some(request)
    }
}

/// It runs until the process ends.
pub struct Server {
    /// Where it listens.
    pub address: SocketAddr,
    /// The same, as a URL.
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Writes what `reply` gives for each request, and hangs up.
    pub fn start(reply: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let shared = Arc::new((reply, requests.clone()));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map_while(Result::ok) {
                let shared = shared.clone();
                std::thread::spawn(move || {
                    let mut request = Request::read(&stream)?;
                    let mut requests = shared.1.lock().unwrap();
                    request.number = requests.len();
                    requests.push(request.clone());
                    drop(requests);
                    stream.write_all(&shared.0(&request)).ok()
                });
            }
        });
        Self {
            address,
            url: format!("http://{address}"),
            requests,
        }
    }

    /// Those that have come so far.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

/// A whole answer. Each of `headers` ends in CRLF.
pub fn answer(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status} Mock\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}
