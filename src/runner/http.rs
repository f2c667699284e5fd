//! The HTTP client of gates and webhooks. A URL may hold a secret, so no error repeats it.

use std::net::IpAddr;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Error};

const TIMEOUT: Duration = Duration::from_secs(15);
const LARGEST_REPLY: u64 = 8 << 20;

pub struct Reply {
    pub status: http::StatusCode,
    pub body: Vec<u8>,
}

/// Makes the one request that `send` builds for `url`. Redirects are not followed: they lead to login pages.
pub async fn request(
    url: String,
    send: impl FnOnce(&Agent, &str) -> Result<http::Response<Body>, Error> + Send + 'static,
) -> Result<Reply, String> {
    let uri = url
        .parse::<http::Uri>()
        .ok()
        .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let host = uri
        .as_ref()
        .and_then(http::Uri::host)
        .ok_or("the URL is not a valid http:// or https:// one")?;
    let agent = agent(host);
    let exchange = move || {
        let mut response = send(&agent, &url)?;
        let body = response
            .body_mut()
            .with_config()
            .limit(LARGEST_REPLY)
            .read_to_vec()?;
        Ok(Reply {
            status: response.status(),
            body,
        })
    };
    tokio::task::spawn_blocking(exchange)
        .await
        .map_err(|_| "the request was cut short")?
        .map_err(explain)
}

/// The value of the environment variable that a plan names.
pub fn secret(variable: &str) -> Result<String, String> {
    let value = std::env::var(variable)
        .unwrap_or_default()
        .trim()
        .to_owned();
    if value.is_empty() {
        Err(format!("the environment variable {variable} is not set"))
    } else {
        Ok(value)
    }
}

fn agent(host: &str) -> Agent {
    // An error means that a provider is installed already.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is the provider that kube uses"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let config = Agent::config_builder()
        .user_agent(concat!("unmoor/", env!("CARGO_PKG_VERSION")))
        .tls_config(
            TlsConfig::builder()
                .root_certs(RootCerts::PlatformVerifier)
                .build(),
        )
        .timeout_global(Some(TIMEOUT))
        .http_status_as_error(false)
        .max_redirects(0);
    // A port-forward cannot be reached through a proxy.
    let loopback = host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|ip: IpAddr| ip.is_loopback());
    if loopback { config.proxy(None) } else { config }
        .build()
        .new_agent()
}

fn explain(error: Error) -> String {
    match error {
        Error::Timeout(_) => format!("no answer in {} s", TIMEOUT.as_secs()),
        Error::Io(error) => error.to_string(),
        Error::BadUri(_) | Error::RequireHttpsOnly(_) | Error::Http(_) => {
            "the URL or the token is malformed".to_owned()
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
pub mod testing {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;
    use std::thread::JoinHandle;

    /// Answers one request on loopback with these bytes. Gives its URL, and then the request.
    pub fn serve_raw(reply: String) -> (String, JoinHandle<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let serve = move || {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") && stream.read_line(&mut request).unwrap() > 0 {}
            let length = |line: &str| {
                line.to_lowercase()
                    .strip_prefix("content-length: ")?
                    .parse()
                    .ok()
            };
            let length = request.lines().find_map(length).unwrap_or(0);
            stream
                .by_ref()
                .take(length)
                .read_to_string(&mut request)
                .unwrap();
            stream.get_mut().write_all(reply.as_bytes()).unwrap();
            request
        };
        (url, std::thread::spawn(serve))
    }

    pub fn serve(status: u16, body: &str) -> (String, JoinHandle<String>) {
        serve_raw(format!(
            "HTTP/1.1 {status} -\r\nLocation: /login\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ))
    }
}
