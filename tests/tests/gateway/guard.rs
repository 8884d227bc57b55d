//! The listener's address, TLS, tokens, and the Host and Origin checks.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
};

use mcpd_tests::*;

use super::{assert_says, refusal};

const TOOLS: &str = "/v1/mcp/tools";
const TOKEN_FILE: &str = ".local/state/mcpd/tokens.json";

#[test]
fn every_route_but_healthz_wants_the_token() {
    let daemon = Daemon::with_servers(json!({}));
    let bare = |method, path| Request::new(method, &daemon.url(path));
    let (token, routes) = (daemon.token(), ["/mcp", "/mcp/x", "/v1/mcp/execute", "/v1/chat/completions", "/v1/models"]);
    bare("GET", "/healthz").send().expect(200);
    for path in routes.into_iter().chain([TOOLS, "/v1/mcp/servers", "/metrics", "/openapi.json", "/healthz/"]) {
        for method in ["GET", "POST"] {
            assert_says(&refusal(bare(method, path).send(), 401), "mcpctl token");
        }
    }
    for wrong in ["", &token[..token.len() - 1], &format!("{token}x")] {
        let response = bare("GET", TOOLS).bearer(wrong).header("x-api-key", wrong).send();
        assert_eq!(response.json()["error"]["type"], "authentication_error");
        assert!(response.expect(401).header("www-authenticate").is_some());
    }
    bare("GET", TOOLS).header("authorization", &format!("bearer  {token}")).send().expect(200);
    bare("GET", TOOLS).bearer("a client's placeholder").header("x-api-key", token).send().expect(200);
}

#[test]
fn a_foreign_host_or_origin_is_refused_with_or_without_auth() {
    for args in [&[][..], &["--no-auth"]] {
        let daemon = Home::new().start_with(|command| _ = command.args(args));
        let with = |name: &str, value: &str| daemon.request("GET", TOOLS).header(name, value).send();
        for host in ["localhost", "LOCALHOST:1", "127.0.0.1:6273", "[::1]:6273"] {
            with("host", host).expect(200);
        }
        for host in [
            "site.example",
            "localhost.site.example",
            "127.0.0.1.site.example:80",
            "localhost:1@site.example",
            "192.0.2.1",
        ] {
            assert_says(&refusal(with("host", host), 403), "Host");
        }
        for origin in ["http://localhost:3000", &daemon.url("")] {
            with("origin", origin).expect(200);
        }
        for origin in ["https://site.example", "null", "http://localhost.site.example", "file://localhost"] {
            assert_says(&refusal(with("origin", origin), 403), "Origin");
        }
        daemon.request("POST", "/mcp").header("origin", "https://site.example").send().expect(403);
        assert_eq!(Request::new("GET", &daemon.url(TOOLS)).send().status, if args.is_empty() { 401 } else { 200 });
    }
}

#[test]
fn a_token_is_private_lasts_over_a_restart_and_ends_when_rotated() {
    let mut daemon = Daemon::with_servers(json!({}));
    let old = daemon.token().to_owned();
    assert_eq!(fs::metadata(daemon.join(TOKEN_FILE)).unwrap().permissions().mode() & 0o777, 0o600);
    daemon.restart();
    let status = |token: &str| daemon.request("GET", TOOLS).bearer(token).send().status;
    assert_eq!(status(&old), 200);

    let new = daemon.mcpctl(&["token", "--rotate"]).ok().stdout;
    assert_eq!((status(&old), status(new.trim())), (401, 200));
    assert!(!daemon.log().contains(new.trim()));
}

#[test]
fn a_damaged_token_file_is_reported_and_kept() {
    let home = Home::new();
    home.write(TOKEN_FILE, "{\"version\":");
    let daemon = home.start();
    assert!(daemon.status()["problems"].to_string().contains("tokens.json is damaged"));
    daemon.mcpctl(&["token", "--rotate"]).exits(1).says("move it aside");
    assert_eq!(home.read(TOKEN_FILE), "{\"version\":");
    Request::new("GET", &daemon.url(TOOLS)).bearer("").send().expect(401);
}

#[test]
fn a_taken_port_is_an_error_only_when_it_was_asked_for() {
    isolated(|| {
        let status_by_default = || {
            let home = Home::new();
            let _daemon = home.command(binary("mcpd")).start();
            eventually("the daemon answers", || home.mcpctl(&["status"]).code != Some(3));
            home.status()
        };
        let taken = TcpListener::bind("127.0.0.1:6273").unwrap();
        let status = status_by_default();
        assert_eq!(status["daemon"]["http_url"], Value::Null);
        assert!(status["problems"].to_string().contains("127.0.0.1:6273 is in use"), "{status}");
        Home::new().command(binary("mcpd")).args(["--listen", "127.0.0.1:6273"]).run().exits(1).says("127.0.0.1:6273");

        drop(taken);
        let off = Home::new().start_with(|command| _ = command.args(["--listen", "off"]));
        assert_eq!((&off.status()["daemon"]["http_url"], &off.status()["problems"]), (&Value::Null, &json!([])));
        assert_eq!(status_by_default()["daemon"]["http_url"], "http://127.0.0.1:6273");
    });
}

#[test]
fn off_loopback_it_needs_tls_and_a_token() {
    isolated(|| {
        let (Some(openssl), Some(curl)) = (parts::program("openssl"), parts::program("curl")) else { return };
        let home = Home::new();
        for name in ["own", "other"] {
            let line = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=desk.test \
                 -addext subjectAltName=DNS:desk.test -keyout {name}.key -out {name}.pem"
            );
            home.command(&openssl).args(line.split(' ')).run().ok();
        }
        let mcpd = |args: &str| {
            home.command(binary("mcpd")).args(["--listen", "0.0.0.0:8443"]).args(args.split_whitespace()).run()
        };
        mcpd("").exits(1).says("needs TLS");
        mcpd("--tls-cert own.pem").exits(2).says("--tls-key");
        mcpd("--tls-cert own.pem --tls-key own.key --no-auth").exits(1).says("--no-auth is refused");
        mcpd("--tls-cert own.pem --tls-key other.key").exits(1).says("other.key");
        mcpd("--tls-cert own.key --tls-key own.pem").exits(1).says("no PEM certificate");

        let args = "--listen 0.0.0.0:8443 --tls-cert own.pem --tls-key own.key";
        let daemon = home.start_with(|command| _ = command.args(args.split(' ')));
        assert_eq!(daemon.url(""), "https://0.0.0.0:8443");
        // A handshake that never begins holds up no other.
        let _silent = TcpStream::connect("127.0.0.1:8443").unwrap();
        let get = |headers: &[&str]| {
            let mut command = home.command(&curl);
            command.args("-sS --max-time 8 --cacert own.pem --resolve desk.test:8443:127.0.0.1".split(' '));
            command.args(headers.iter().flat_map(|header| ["-H", header]));
            command.arg(format!("https://desk.test:8443{TOOLS}")).run().ok().json()
        };
        let key = format!("x-api-key: {}", daemon.token());
        assert_eq!(get(&[&key])["count"], 0);
        assert_eq!(get(&[])["error"]["type"], "authentication_error");
        assert_says(&get(&[&key, "Host: site.example"])["error"]["message"], "Host");
    });
}

#[test]
fn a_connection_that_shows_no_token_is_closed_and_one_that_did_stays() {
    let daemon = Daemon::with_servers(json!({}));
    let address = daemon.url("").replace("http://", "");
    let ask = |stream: &mut TcpStream| {
        write!(stream, "GET /mcp HTTP/1.1\r\nhost: {address}\r\nx-api-key: {}\r\n\r\n", daemon.token()).unwrap();
        let head: Vec<_> =
            BufReader::new(stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        assert_mentions(head.concat(), &["405"]);
    };
    let mut known = TcpStream::connect(&address).unwrap();
    ask(&mut known);
    let mut stranger = TcpStream::connect(&address).unwrap();
    stranger.write_all(b"GET /mcp HTTP/1.1\r\nhost: ").unwrap();
    stranger.set_read_timeout(Some(DEADLINE)).unwrap();
    assert_eq!(stranger.read(&mut [0]).unwrap(), 0);
    ask(&mut known);
}

#[test]
fn a_server_s_name_in_a_path_is_decoded() {
    let daemon = Daemon::with_servers(json!({ "my files": fixture(&["--tools=echo"]) }));
    assert_eq!(daemon.connect_http("/mcp/my%20files").open().tools(), ["echo"]);
    assert_eq!(daemon.connect_http("/mcp/").open().tools().len(), 1);
    for path in ["/mcpx", "/mcp/my%20files/more"] {
        assert_says(&refusal(daemon.request("POST", path).send(), 404), "no such route");
    }
}
