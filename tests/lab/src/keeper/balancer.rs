//! The load balancer in front of a kubeadm cluster's API servers.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::{io, thread};

use anyhow::Result;

use crate::kubeadm::API_PORT;
use crate::network::node_address;
use crate::wait::seconds;

/// Listens where a plain cluster's API server does. Each connection goes to the first member that accepts it.
pub fn start(members: usize) -> Result<()> {
    let listener = TcpListener::bind("0.0.0.0:443")?;
    let members = (1..=members)
        .map(|number| format!("{}:{API_PORT}", node_address(number)).parse())
        .collect::<Result<Vec<SocketAddr>, _>>()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let members = members.clone();
            thread::spawn(move || forward(&client, &members));
        }
    });
    Ok(())
}

fn forward(client: &TcpStream, members: &[SocketAddr]) {
    let connect = |member| TcpStream::connect_timeout(member, seconds(2)).ok();
    if let Some(server) = members.iter().find_map(connect) {
        thread::scope(|scope| {
            scope.spawn(|| pump(client, &server));
            pump(&server, client);
        });
    }
}

fn pump(mut from: &TcpStream, mut to: &TcpStream) {
    let _ = to.set_nodelay(true);
    let _ = io::copy(&mut from, &mut to);
    let _ = to.shutdown(Shutdown::Both);
}
