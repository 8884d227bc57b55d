//! The least that a proxy from HTTP to stdio could cost: it finds each body, checks nothing and parses no JSON.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result};

use crate::stage::binary;

pub fn serve(address: &str) -> Result<()> {
    for stream in TcpListener::bind(address)?.incoming() {
        thread::spawn(|| relay(&stream?));
    }
    Ok(())
}

/// Each connection has an echo server of its own.
fn relay(mut stream: &TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut echo =
        Command::new(binary("mcpd-bench")?).arg("echo").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = echo.stdin.take().zip(echo.stdout.take()).context("no pipes")?;
    let (mut requests, mut replies) =
        (BufReader::with_capacity(1 << 16, stream), BufReader::with_capacity(1 << 16, output));
    let (mut line, mut length, mut body, mut response) = (String::new(), 0, Vec::new(), Vec::new());
    while requests.read_line(&mut line)? > 0 {
        if let Some(value) = line.strip_prefix("content-length: ") {
            length = value.trim().parse()?;
        } else if line == "\r\n" {
            body.resize(length, 0);
            requests.read_exact(&mut body)?;
            body.push(b'\n');
            input.write_all(&body)?;
            let is_request = body.starts_with(br#"{"jsonrpc":"2.0","id""#);
            body.clear();
            if is_request {
                replies.read_until(b'\n', &mut body)?;
            }
            response.clear();
            write!(response, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len())?;
            response.extend(&body);
            stream.write_all(&response)?;
        }
        line.clear();
    }
    drop(input);
    Ok(echo.wait().map(drop)?)
}
