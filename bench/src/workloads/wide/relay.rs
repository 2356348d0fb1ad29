//! A TCP relay on loopback that adds a millisecond to each round trip.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use reqwest::Url;
use tokio::{net::TcpListener, task::JoinSet};

const DELAY: Duration = Duration::from_millis(1);

/// Gives `url` with the address of a relay to its server, which accepts connections as long as `tasks` lasts.
pub async fn delayed(url: &str, tasks: &mut JoinSet<Result<()>>) -> Result<String> {
    let mut url = Url::parse(url)?;
    let target = format!("{}:{}", url.host_str().context("no host")?, url.port().context("no port")?);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    url.set_ip_host(address.ip()).and(url.set_port(Some(address.port()))).map_err(|()| anyhow!("no host"))?;
    tasks.spawn(async move {
        loop {
            let near = listener.accept().await?.0.into_std()?;
            near.set_nonblocking(false)?;
            carry(near, TcpStream::connect(&target)?)?;
        }
    });
    Ok(url.into())
}

/// On threads, since tokio's timers round up to a whole millisecond.
fn carry(mut near: TcpStream, mut far: TcpStream) -> io::Result<()> {
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let (mut from_near, mut to_far) = (near.try_clone()?, far.try_clone()?);
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(size @ 1..) = from_near.read(&mut buffer)
            && sender.send((Instant::now() + DELAY, buffer[..size].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, bytes) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to_far.write_all(&bytes)?;
        }
        to_far.shutdown(Shutdown::Both)
    });
    thread::spawn(move || io::copy(&mut far, &mut near).and(near.shutdown(Shutdown::Both)));
    Ok(())
}
