//! The library's API, which runs a server inside another program.

use std::net::{TcpListener, TcpStream};

use midge::{Options, Server};
use serde_json::json;

use crate::support::{Connection, assert_contains, get};

fn options(more: &[&str]) -> Options {
    Options::from_args([&["-a", "127.0.0.1", "-p", "-1", "--shards", "2"], more].concat()).unwrap()
}

fn client(server: &Server) -> Connection {
    Connection::open(server.client_address()).connect(json!({}))
}

#[test]
fn an_embedded_server_serves_until_it_is_stopped() {
    let server = Server::start(options(&["-m", "-1", "-n", "inside"])).unwrap();
    let (address, monitor) = (server.client_address(), server.monitor_address().unwrap());
    let (mut reader, mut writer) = (client(&server), client(&server));
    reader.send("SUB a 1\r\n").sync();
    writer.publish("a", "last").sync();
    assert_eq!(get(monitor, "/varz").json()["server_name"], "inside");

    server.stop();
    reader.expect("MSG a 1 4\r\nlast\r\n").expect_close();
    writer.expect_close();
    assert!(TcpStream::connect(address).is_err() && TcpStream::connect(monitor).is_err());
}

#[test]
fn two_embedded_servers_share_nothing() {
    let [first, second] = [(); 2].map(|()| Server::start(options(&[])).unwrap());
    assert_eq!(first.monitor_address(), None);
    let (mut here, mut there) = (client(&first), client(&second));
    there.send("SUB a 1\r\n").sync();
    here.publish("a", "").sync();
    first.stop();
    there.sync().publish("a", "").expect("MSG a 1 0\r\n\r\n");
    second.stop();
}

#[test]
fn failures_are_returned_to_the_caller() {
    let error = Options::from_args(["--no_such_flag"]).unwrap_err();
    assert_contains(&error.to_string(), "no_such_flag");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let error = Server::start(options(&["-p", &port])).err().expect("the port is taken");
    assert_contains(&error.to_string(), &port);
}
