//! Fills the cache by lists and, for commands that act, keeps it current by watches.

use std::cell::Cell;
use std::ops::ControlFlow::{Break, Continue};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use serde::Deserialize;
use tokio::time::sleep;

use super::api::Api;
use super::feed::{Event, Feed};
use crate::model::report::{Failure, Outcome};
use crate::model::version::Version;
use crate::ports::{ApiError, Cache};

const OLDEST_SERVER: Version = Version::v1(20, 0);
/// A watch that ends without an error after this long has only been quiet, or has run its time.
const HEALTHY_WATCH: Duration = Duration::from_secs(30);

/// Which pods are needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    /// Those of one node, and the unbound ones.
    Node(&'a str),
    Everything,
}

pub(super) struct Informer {
    api: Api,
    pub cache: Rc<Cache>,
    feeds: Vec<Rc<Feed>>,
    /// The version that each feed was first listed at.
    versions: Vec<String>,
    is_watching: Cell<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServerVersion {
    git_version: Version,
}

impl Informer {
    pub async fn load(api: &Api, scope: Scope<'_>) -> Result<Self, Failure> {
        let version = api.get::<ServerVersion>("/version").await;
        let server = version
            .map_err(|error| {
                error.into_failure(&format!("reach the API server at {}", api.server()))
            })?
            .git_version;
        if server < OLDEST_SERVER {
            return Err(Failure::invalid(
                format!("the API server is {server}"),
                "unmoor works with API servers from 1.20 on.",
            ));
        }
        let mut feeds = match scope {
            Scope::Node(name) => vec![Feed::pods(Some(name)), Feed::pods(Some(""))],
            Scope::Everything => vec![Feed::pods(None)],
        };
        feeds.extend(Feed::others(server));
        let cache = Rc::new(Cache::default());
        cache.update(|cluster| {
            cluster.server = server;
            cluster.has_every_pod = scope == Scope::Everything;
        });
        let mut informer = Self {
            api: api.clone(),
            cache,
            feeds: feeds.into_iter().map(Rc::new).collect(),
            versions: Vec::new(),
            is_watching: Cell::new(false),
        };
        informer.versions = informer.list_all().await?;
        Ok(informer)
    }

    async fn list_all(&self) -> Result<Vec<String>, Failure> {
        let list = async |feed: &Rc<Feed>| {
            list(&self.api, &self.cache, feed).await.map_err(|error| {
                let outcome = if error.code == Some(403) {
                    Outcome::Blocked
                } else {
                    Outcome::Unknown
                };
                Failure {
                    outcome,
                    ..error.into_failure(&format!("list {}", feed.resource()))
                }
            })
        };
        try_join_all(self.feeds.iter().map(list)).await
    }

    pub async fn refresh(&self) -> Result<(), Failure> {
        if self.is_watching.get() {
            Ok(())
        } else {
            self.list_all().await.map(drop)
        }
    }

    pub fn watch(&self) {
        self.is_watching.set(true);
        for (number, (feed, version)) in self.feeds.iter().zip(&self.versions).enumerate() {
            let watch = Watch {
                api: self.api.clone(),
                cache: Rc::clone(&self.cache),
                feed: Rc::clone(feed),
                number,
                version: Some(version.clone()),
                pause: Duration::ZERO,
            };
            tokio::task::spawn_local(watch.follow());
        }
    }
}

/// Gives the version to watch from.
async fn list(api: &Api, cache: &Cache, feed: &Feed) -> Result<String, ApiError> {
    let (objects, version) = feed.list(api).await?;
    cache.update(|cluster| feed.replace(cluster, objects));
    Ok(version)
}

/// Keeps one feed current for as long as the program runs.
struct Watch {
    api: Api,
    cache: Rc<Cache>,
    feed: Rc<Feed>,
    number: usize,
    /// None if the feed must be listed first.
    version: Option<String>,
    pause: Duration,
}

enum End {
    Closed,
    MustList,
}

impl Watch {
    async fn follow(mut self) {
        let (cache, resource) = (Rc::clone(&self.cache), self.feed.resource());
        loop {
            let opened = Instant::now();
            let ended = tokio::select! {
                ended = self.round() => ended,
                () = cache.distrusted() => Ok(End::MustList),
            };
            let why = match ended {
                Ok(End::Closed) if opened.elapsed() >= HEALTHY_WATCH => {
                    self.pause = Duration::ZERO;
                    continue;
                }
                Ok(End::Closed) => format!("watching {resource} again"),
                Err(error) if error.code != Some(410) => format!("watching {resource}: {error}"),
                Ok(End::MustList) | Err(_) => {
                    self.version = None;
                    format!("listing {resource} again")
                }
            };
            cache.set_behind(self.number, Some(why));
            sleep(self.pause).await;
            self.pause = (self.pause * 2).clamp(Duration::from_millis(100), Duration::from_secs(2));
        }
    }

    async fn round(&mut self) -> Result<End, ApiError> {
        let Self {
            api,
            cache,
            feed,
            number,
            version,
            pause,
        } = self;
        let version = match version {
            Some(version) => version,
            None => version.insert(list(api, cache, feed).await?),
        };
        let url = feed.watch_url(version);
        let on_line = |line: &[u8]| {
            if line.is_empty() {
                cache.set_behind(*number, None);
                return Continue(());
            }
            let Ok((event, reached)) = feed.event(line) else {
                return Break(End::MustList);
            };
            match event {
                Event::Expired => return Break(End::MustList),
                Event::Bookmark => {}
                Event::Removed(object) => {
                    cache.update(|cluster| object.remove(cluster, feed.bound_to.as_deref()))
                }
                Event::Put(object) => cache.update(|cluster| {
                    object.remove(cluster, feed.bound_to.as_deref());
                    object.put(cluster);
                }),
            }
            *version = reached;
            *pause = Duration::ZERO;
            Continue(())
        };
        Ok(api.watch(&url, on_line).await?.unwrap_or(End::Closed))
    }
}
