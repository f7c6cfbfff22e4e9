//! Opens a listening socket as Go would, since operators' files were written for that.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use socket2::{Domain, Socket, Type};

use crate::options::Listen;

pub fn listen(Listen { host, port }: &Listen) -> io::Result<TcpListener> {
    let host = if host.is_empty() { "0.0.0.0" } else { host.trim_matches(['[', ']']) };
    // A name with addresses of both families means its IPv4 one.
    let address = (host, *port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or_else(|| io::Error::other("the name has no address"))?;
    if !address.ip().is_unspecified() {
        return bind(address);
    }
    // Either wildcard means both families, on a host that has both.
    match bind((Ipv6Addr::UNSPECIFIED, *port).into()) {
        Err(error)
            if matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL)) =>
        {
            bind((Ipv4Addr::UNSPECIFIED, *port).into())
        }
        result => result,
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this. Output is batched by the turn, so Nagle could only delay it.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    // The kernel cuts this down to net.core.somaxconn.
    socket.listen(i32::MAX)?;
    Ok(socket.into())
}
