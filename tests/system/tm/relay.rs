//! A TCP relay in front of the coordinator, which a test can break.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tutti_tm::Client;

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    Up,
    /// Requests arrive, and replies are lost.
    OneWay,
    Down,
}

#[derive(Clone)]
pub struct Relay {
    pub url: String,
    line: watch::Sender<Line>,
    connections: watch::Sender<usize>,
}

impl Relay {
    pub async fn to(url: &str) -> Self {
        let target = url.trim_start_matches("http://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let relay = Self { url, line: watch::Sender::new(Line::Up), connections: watch::Sender::new(0) };
        let accepting = relay.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(accepting.clone().carry(near, TcpStream::connect(&target).await.unwrap()));
            }
        });
        relay
    }

    /// A client that gives up after a second.
    pub async fn client(&self) -> Client {
        Client::builder(&self.url).patience(Duration::from_secs(1)).connect().await.unwrap()
    }

    /// After `Down`, waits until no connection is left.
    pub async fn set(&self, line: Line) {
        self.line.send_replace(line);
        if line == Line::Down {
            self.idle().await;
        }
    }

    pub async fn idle(&self) {
        self.connections.subscribe().wait_for(|&count| count == 0).await.unwrap();
    }

    async fn carry(self, near: TcpStream, far: TcpStream) {
        self.connections.send_modify(|count| *count += 1);
        for socket in [&near, &far] {
            socket.set_nodelay(true).unwrap();
        }
        let ((mut from_near, mut to_near), (mut from_far, mut to_far)) =
            (near.into_split(), far.into_split());
        let replies = async {
            let mut buffer = [0; 8192];
            while let Ok(size @ 1..) = from_far.read(&mut buffer).await {
                if *self.line.borrow() == Line::Up {
                    let _ = to_near.write_all(&buffer[..size]).await;
                }
            }
        };
        let mut line = self.line.subscribe();
        tokio::select! {
            biased;
            _ = line.wait_for(|&line| line == Line::Down) => {}
            _ = copy(&mut from_near, &mut to_far) => {}
            () = replies => {}
        }
        drop((from_near, to_near, from_far, to_far));
        self.connections.send_modify(|count| *count -= 1);
    }
}
