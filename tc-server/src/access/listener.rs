//! The coordinator's port.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use rustix::process::{Resource, getrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::{Gate, Services, Throttle, connection::Connection, seats::Seats};

/// Every client reconnects at once after a restart.
const BACKLOG: u32 = 4096;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub(crate) struct Listener {
    socket: TcpListener,
    gate: Arc<Gate>,
    seats: Arc<Seats>,
}

impl Listener {
    pub fn bind(address: SocketAddr, gate: Gate, max_connections: usize) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let open_files = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
        let seats = Seats::new(max_connections, open_files.unwrap_or(usize::MAX));
        if seats.limit < max_connections {
            tracing::warn!(
                open_files,
                "the open-file limit leaves room for only {} connections",
                seats.limit
            );
        }
        Ok(Self { socket: socket.listen(BACKLOG)?, gate: Arc::new(gate), seats })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Serves until `stop`, and then until the calls under way have ended. Dropping it cuts them off.
    pub async fn serve(self, services: Services, stop: &CancellationToken) {
        let mut connections = JoinSet::new();
        let accepting = async {
            loop {
                match self.socket.accept().await {
                    Ok((socket, peer)) => {
                        let connection =
                            Connection { gate: self.gate.clone(), services: services.clone(), peer };
                        connections.spawn(connection.serve(socket, self.seats.arrive(), stop.clone()));
                    }
                    Err(error) => {
                        static LOG: Throttle = Throttle::new();
                        LOG.warn(format_args!("cannot accept a connection: {error}"));
                        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    }
                }
                while connections.try_join_next().is_some() {}
                // Lets an evicted connection close its socket before the next one takes another.
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            () = stop.cancelled() => {}
            () = accepting => {}
            () = self.gate.clone().follow_files() => {}
        }
        drop(self.socket);
        while connections.join_next().await.is_some() {}
    }
}
