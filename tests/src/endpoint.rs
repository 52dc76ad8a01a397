//! An HTTP server that records what it is sent, and answers as a test says.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Debug, Default)]
pub struct Call {
    /// The path and the query.
    pub target: String,
    pub authorization: String,
    pub body: String,
    /// Of the answer.
    pub status: u16,
}

pub struct Endpoint {
    address: String,
    calls: Arc<Mutex<Vec<Call>>>,
    is_closed: Arc<AtomicBool>,
}

impl Endpoint {
    /// `status` decides each answer. A refusal repeats the request's credentials, as a careless server might.
    pub fn answering(mut status: impl FnMut(&Call) -> u16 + Send + 'static) -> Endpoint {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let endpoint = Endpoint { address, calls: Arc::default(), is_closed: Arc::default() };
        let (calls, is_closed) = (endpoint.calls.clone(), endpoint.is_closed.clone());
        thread::spawn(move || {
            for mut socket in listener.incoming().flatten().take_while(|_| !is_closed.load(Ordering::SeqCst))
            {
                let Ok(mut call) = read_call(&socket) else { continue };
                call.status = status(&call);
                let Call { status, target, authorization, .. } = calls.lock().unwrap().push_mut(call).clone();
                let body =
                    if status < 300 { String::new() } else { format!("not {authorization} at {target}") };
                let headers = "Connection: close\r\nRetry-After: 1\r\nLocation: /elsewhere";
                let answer = format!(
                    "HTTP/1.1 {status} \r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
                let _ = socket.write_all(answer.as_bytes());
            }
        });
        endpoint
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    /// The bodies that it took.
    pub fn accepted(&self) -> Vec<String> {
        self.calls().into_iter().filter(|call| call.status < 300).map(|call| call.body).collect()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(&self.address);
    }
}

fn read_call(socket: &TcpStream) -> io::Result<Call> {
    let (mut reader, mut call, mut length) = (BufReader::new(socket), Call::default(), 0);
    for line in reader.by_ref().lines() {
        let line = line?;
        let Some((name, rest)) = line.split_once(' ') else { break };
        match name.to_lowercase().as_str() {
            "post" | "get" => call.target = rest.trim_end_matches(" HTTP/1.1").into(),
            "authorization:" => call.authorization = rest.into(),
            "content-length:" => length = rest.parse().unwrap(),
            _ => {}
        }
    }
    let mut body = vec![0; length];
    reader.read_exact(&mut body)?;
    Ok(Call { body: String::from_utf8(body).unwrap(), ..call })
}
