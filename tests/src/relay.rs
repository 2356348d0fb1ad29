//! A TCP relay on loopback, which a test can break.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
};
use tutti_tm::Client;

/// What a relay does with its connections.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line {
    /// It carries everything.
    Up,
    /// Requests arrive, and replies are lost.
    OneWay,
    /// Everything is held back, even a close, and arrives once the line is up.
    Stalled,
    /// Every connection is closed.
    Down,
}

/// It lasts as long as the runtime.
#[derive(Clone)]
pub struct Relay {
    /// `http://` and the address that it listens on.
    pub url: String,
    /// The port of that address.
    pub port: u16,
    line: watch::Sender<Line>,
    connections: watch::Sender<usize>,
    accepted: Arc<AtomicUsize>,
    /// How many of the first connections lose all that is sent, either way.
    silenced: Arc<AtomicUsize>,
}

impl Relay {
    /// Relays to `host:port`, which may follow `http://`.
    pub async fn to(url: &str) -> Self {
        let target = url.trim_start_matches("http://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let relay = Self {
            url: format!("http://{address}"),
            port: address.port(),
            line: watch::Sender::new(Line::Up),
            connections: watch::Sender::new(0),
            accepted: Arc::default(),
            silenced: Arc::default(),
        };
        let accepting = relay.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let number = accepting.accepted.fetch_add(1, SeqCst);
                if *accepting.line.borrow() != Line::Down {
                    tokio::spawn(accepting.clone().carry(number, near, target.clone()));
                }
            }
        });
        relay
    }

    /// A client of the coordinator behind it, which gives up after a second.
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

    /// Waits until no connection is left.
    pub async fn idle(&self) {
        self.connections.subscribe().wait_for(|&count| count == 0).await.unwrap();
    }

    /// How many connections have been tried.
    pub fn accepted(&self) -> usize {
        self.accepted.load(SeqCst)
    }

    /// As a firewall that forgets them does. New ones work. Returns [`accepted`](Self::accepted).
    pub fn silence_open_connections(&self) -> usize {
        let accepted = self.accepted();
        self.silenced.store(accepted, SeqCst);
        accepted
    }

    async fn carry(self, number: usize, mut near: TcpStream, target: String) {
        let Ok(mut far) = TcpStream::connect(target).await else { return };
        self.connections.send_modify(|count| *count += 1);
        for socket in [&near, &far] {
            // If it has been reset already, the first read says so.
            let _ = socket.set_nodelay(true);
        }
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        let mut line = self.line.subscribe();
        tokio::select! {
            biased;
            _ = line.wait_for(|&line| line == Line::Down) => {}
            () = self.pass(number, from_near, to_far, &[Line::Up, Line::OneWay]) => {}
            () = self.pass(number, from_far, to_near, &[Line::Up]) => {}
        }
        drop((near, far));
        self.connections.send_modify(|count| *count -= 1);
    }

    async fn pass(&self, number: usize, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, open: &[Line]) {
        let (mut buffer, mut line) = ([0; 8192], self.line.subscribe());
        loop {
            let read = from.read(&mut buffer).await;
            let now = *line.wait_for(|&line| line != Line::Stalled).await.unwrap();
            let Ok(size @ 1..) = read else { return };
            if open.contains(&now) && number >= self.silenced.load(SeqCst) {
                // The other direction notices a closed socket.
                let _ = to.write_all(&buffer[..size]).await;
            }
        }
    }
}
