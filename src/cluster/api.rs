//! Requests to the API server, each with a deadline.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use futures::{AsyncBufReadExt, TryStreamExt};
use http::{Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::client::Body;
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use tower::BoxError;

use super::causes::{with_causes, without_login};
use super::client;
use crate::formats::json;
use crate::ports::ApiError;

/// A little over the API server's own limit for one request.
const READ_LIMIT: Duration = Duration::from_secs(65);
const WRITE_LIMIT: Duration = Duration::from_secs(35);
/// A watch of a busy cluster gets a bookmark about once a minute. A quieter one may be dead, and is opened again.
const WATCH_SILENCE_LIMIT: Duration = Duration::from_secs(90);

/// The reason of a Status that kube has made up from an answer's text.
const NOT_A_STATUS: &str = "Failed to parse error data";

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        let (causes, seconds) = status
            .details
            .map(|details| (details.causes, details.retry_after_seconds))
            .unwrap_or_default();
        Self {
            code: Some(status.code),
            message: status.message,
            causes: causes.into_iter().map(|cause| cause.reason).collect(),
            retry_after: (seconds > 0).then(|| Duration::from_secs(seconds.into())),
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.reason == NOT_A_STATUS => Self {
                message: bare_status(status.code),
                ..(*status).into()
            },
            kube::Error::Api(status) => (*status).into(),
            other => Self::unreachable(with_causes(&other)),
        }
    }
}

/// For an answer that is no Status, as from a proxy. Its text is left out, since error pages may repeat the request's headers.
fn bare_status(code: u16) -> String {
    StatusCode::from_u16(code).map_or(code.to_string(), |code| code.to_string())
}

/// Percent-encodes a name or a token for a path or a query.
pub(super) fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub(super) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|error| {
        ApiError::unreachable(format!(
            "the API server's answer cannot be read: {}",
            json::problem(&error)
        ))
    })
}

#[derive(Clone)]
pub struct Api {
    config: Rc<kube::Config>,
    client: Rc<RefCell<kube::Client>>,
    /// Building a client may run a credential plugin, which takes seconds. None is the usual address.
    by_address: Rc<RefCell<HashMap<Option<SocketAddr>, Api>>>,
    /// No connection is used again.
    closes_connections: bool,
}

impl Api {
    pub(super) fn new(config: kube::Config) -> Result<Self, BoxError> {
        let client = client::build(&config)?;
        Ok(Self {
            config: Rc::new(config),
            client: Rc::new(RefCell::new(client)),
            by_address: Rc::default(),
            closes_connections: false,
        })
    }

    /// So that a load balancer may choose another server for each request.
    pub(super) fn with_new_connections(&self) -> Result<Self, ApiError> {
        self.unpooled(None, kube::Config::clone(&self.config))
    }

    /// It has a client of its own, since this one's would first use the connections that it has left open.
    fn unpooled(
        &self,
        address: Option<SocketAddr>,
        config: kube::Config,
    ) -> Result<Self, ApiError> {
        if let Some(known) = self.by_address.borrow().get(&address) {
            return Ok(known.clone());
        }
        let own = Self {
            closes_connections: true,
            ..Self::new(config).map_err(|error| ApiError::unreachable(with_causes(&*error)))?
        };
        self.by_address.borrow_mut().insert(address, own.clone());
        Ok(own)
    }

    /// The server at this address. It gets the credentials only if its certificate is good for the usual address.
    pub(super) fn at(&self, address: SocketAddr) -> Option<Self> {
        let mut config = kube::Config::clone(&self.config);
        if config.accept_invalid_certs || config.cluster_url.scheme_str() != Some("https") {
            return None;
        }
        let usual = config
            .cluster_url
            .host()?
            .trim_matches(['[', ']'])
            .to_owned();
        config.tls_server_name.get_or_insert(usual);
        config.cluster_url = format!("https://{address}").parse().ok()?;
        self.unpooled(Some(address), config).ok()
    }

    pub fn server(&self) -> String {
        without_login(self.config.cluster_url.to_string().trim_end_matches('/'))
    }

    /// kube refreshes tokens, but not the client certificates that a credential plugin issues.
    pub(super) fn client(&self) -> Result<kube::Client, ApiError> {
        if self
            .client
            .borrow()
            .valid_until()
            .is_some_and(|until| until <= Timestamp::now())
        {
            self.renew_client()?;
        }
        Ok(self.client.borrow().clone())
    }

    fn renew_client(&self) -> Result<(), ApiError> {
        let client = client::build(&self.config)
            .map_err(|error| ApiError::unreachable(with_causes(&*error)))?;
        self.client.replace(client);
        Ok(())
    }

    /// One attempt.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Vec<u8>, ApiError> {
        let limit = if method == Method::GET {
            READ_LIMIT
        } else {
            WRITE_LIMIT
        };
        let content = match body {
            Some(Value::Array(_)) if method == Method::PATCH => "application/json-patch+json",
            // A plain merge would replace the whole list of conditions.
            _ if method == Method::PATCH
                && path.ends_with("/status")
                && body.is_some_and(|body| body.get("status").is_some()) =>
            {
                "application/strategic-merge-patch+json"
            }
            _ if method == Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let (began, verb) = (Instant::now(), method.clone());
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, content);
        if self.closes_connections {
            request = request.header(header::CONNECTION, "close");
        }
        let request = request.body(Body::from(
            body.map(|body| body.to_string().into_bytes())
                .unwrap_or_default(),
        ));
        let exchange = async {
            let response = self
                .client()?
                .send(request.map_err(kube::Error::HttpError)?)
                .await?;
            let code = response.status();
            tracing::debug!("{verb} {path}: {code} in {:.0?}", began.elapsed());
            let retry_after = response
                .headers()
                .get(header::RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            let (mut pieces, mut body) = (response.into_body().into_data_stream(), Vec::new());
            while let Some(piece) = pieces.try_next().await? {
                body.extend_from_slice(&piece);
            }
            if code.is_success() {
                return Ok(body);
            }
            // Throttling and proxies answer in plain text.
            let mut status = serde_json::from_slice::<Status>(&body).unwrap_or_default();
            status.code = code.as_u16();
            if status.message.is_empty() {
                status.message = bare_status(status.code);
            }
            if let (Some(seconds), None) = (retry_after, &status.details) {
                status.details = serde_json::from_value(
                    serde_json::json!({ "retryAfterSeconds": u32::min(seconds, 60) }),
                )
                .ok();
            }
            Err(status.into())
        };
        timeout(limit, exchange).await.unwrap_or_else(|_| {
            Err(ApiError::unreachable(
                "the API server did not answer in time".into(),
            ))
        })
    }

    /// Tries again while throttled. A read is also tried again, briefly, after other passing failures.
    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Vec<u8>, ApiError> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(200))
            .with_max_delay(Duration::from_secs(5));
        let mut other_failures = 0;
        (|| self.send(method.clone(), path, body))
            .retry(backoff.with_max_times(12).with_jitter())
            .when(|error| {
                other_failures += u32::from(error.code != Some(429));
                error.code == Some(429)
                    || (method == Method::GET && error.is_transient() && other_failures <= 2)
            })
            .adjust(|error, delay| {
                delay.map(|delay| error.retry_after.map_or(delay, |after| after.max(delay)))
            })
            .await
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        decode(&self.call(Method::GET, path, None).await?)
    }

    /// None for an object that is not there.
    pub(super) async fn find<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<Option<T>, ApiError> {
        match self.get(path).await {
            Err(error) if error.code == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Hands each line of a watch to `on_line`, after an empty one that says that it is open.
    /// None if the server ended it, or it fell silent.
    pub(super) async fn watch<T>(
        &self,
        path: &str,
        mut on_line: impl FnMut(&[u8]) -> ControlFlow<T>,
    ) -> Result<Option<T>, ApiError> {
        let silent = |_| ApiError::unreachable("a watch did not open in time".into());
        let request = Request::get(path)
            .body(Vec::new())
            .map_err(kube::Error::HttpError)?;
        let client = self.client()?;
        let mut stream = std::pin::pin!(
            timeout(WRITE_LIMIT, client.request_stream(request))
                .await
                .map_err(silent)??
        );
        let mut line = Vec::new();
        loop {
            if let ControlFlow::Break(result) = on_line(&line) {
                return Ok(Some(result));
            }
            line.clear();
            let Ok(read) = timeout(WATCH_SILENCE_LIMIT, stream.read_until(b'\n', &mut line)).await
            else {
                return Ok(None);
            };
            if read.map_err(|error| ApiError::unreachable(with_causes(&error)))? == 0
                || !line.ends_with(b"\n")
            {
                return Ok(None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_cannot_be_decoded_is_not_quoted() {
        let wrong_type = decode::<Vec<u32>>(br#"[1, "hunter2"]"#).unwrap_err();
        assert!(
            wrong_type
                .message
                .ends_with("invalid type or value at line 1 column 13")
        );
        let page = Status::failure("<p>Authorization: Bearer hunter2", NOT_A_STATUS).with_code(502);
        let refusal = ApiError::from(kube::Error::Api(page.boxed()));
        assert_eq!(
            (refusal.code, &*refusal.message),
            (Some(502), "502 Bad Gateway")
        );
    }
}
