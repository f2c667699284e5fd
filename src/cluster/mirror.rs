//! A copy of what the API server holds: listed once and, for commands that act, kept current by watches.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{Break, Continue};
use std::rc::Rc;
use std::time::Duration;

use futures::future::try_join_all;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::api::{Api, ApiError, encode};
use super::feed::{Event, Feed};
use super::wire::{Object, WireNode};
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::report::{Failure, Outcome};
use crate::model::version::Version;

const OLDEST_SERVER: Version = Version::v1(20, 0);

/// Which pods are needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    /// Those of one node, and the unbound ones.
    Node(&'a str),
    Everything,
}

#[derive(Default)]
struct State {
    cluster: RefCell<Cluster>,
    changed: Notify,
    changes: Cell<u64>,
    relist: Notify,
    /// Why a feed is behind, by its position.
    behind: RefCell<BTreeMap<usize, String>>,
}

pub struct Mirror {
    api: Api,
    state: Rc<State>,
    /// Each feed, with the version that it was listed at.
    feeds: Vec<(Rc<Feed>, String)>,
    watching: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServerVersion {
    git_version: Version,
}

impl Mirror {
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
        let state = Rc::new(State::default());
        state.cluster.replace(Cluster {
            server,
            ..Cluster::default()
        });
        let feeds = feeds
            .into_iter()
            .map(|feed| (Rc::new(feed), String::new()))
            .collect();
        let mut mirror = Self {
            api: api.clone(),
            state,
            feeds,
            watching: false,
        };
        let versions = mirror.list_all().await?;
        mirror
            .feeds
            .iter_mut()
            .zip(versions)
            .for_each(|((_, own), version)| *own = version);
        Ok(mirror)
    }

    async fn list_all(&self) -> Result<Vec<String>, Failure> {
        let list = async |feed: &Feed| {
            let (objects, version) = feed.list(&self.api).await.map_err(|error| {
                let outcome = if error.code() == Some(403) {
                    Outcome::Blocked
                } else {
                    Outcome::Unknown
                };
                Failure {
                    outcome,
                    ..error.into_failure(&format!("list {}", feed.resource()))
                }
            })?;
            feed.replace(&mut self.state.cluster.borrow_mut(), objects);
            Ok(version)
        };
        try_join_all(self.feeds.iter().map(|(feed, _)| list(feed))).await
    }

    /// Lists everything again, unless watches keep it current.
    pub async fn refresh(&self) -> Result<(), Failure> {
        if self.watching {
            Ok(())
        } else {
            self.list_all().await.map(drop)
        }
    }

    pub fn watch(&mut self) {
        self.watching = true;
        for (position, (feed, version)) in self.feeds.iter().enumerate() {
            tokio::task::spawn_local(follow(
                self.api.clone(),
                Rc::clone(&self.state),
                Rc::clone(feed),
                position,
                version.clone(),
            ));
        }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Cluster) -> T) -> T {
        look(&self.state.cluster.borrow())
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.read(|cluster| cluster.nodes.get(name).cloned())
    }

    /// Why the copy may be out of date.
    pub fn trouble(&self) -> Option<String> {
        self.state.behind.borrow().values().next().cloned()
    }

    /// A count to hand to [`Self::changed_since`].
    pub fn changes(&self) -> u64 {
        self.state.changes.get()
    }

    pub async fn changed_since(&self, changes: u64) {
        if self.changes() == changes {
            self.state.changed.notified().await;
        }
    }

    /// Waits a little for a watch to bring what a write of ours has done. False if it did not.
    pub async fn shows(&self, holds: impl Fn(&Cluster) -> bool) -> bool {
        let shown = async {
            while !self.read(&holds) {
                self.changed_since(self.changes()).await;
            }
        };
        let caught_up = timeout(Duration::from_secs(5), shown).await.is_ok();
        if !caught_up {
            self.state.relist.notify_waiters();
        }
        caught_up
    }

    /// The Node as the API server has it now.
    pub async fn fetch_node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        Ok(self
            .api
            .find::<WireNode>(&format!("/api/v1/nodes/{}", encode(name)))
            .await?
            .map(Node::from))
    }

    /// Whether the copy of a node and its pods is what consistent reads return. A watch can lag without a sign.
    pub async fn is_current(&self, name: &str) -> Result<bool, ApiError> {
        let feed = Feed::pods(Some(name));
        let (node, (objects, _)) = tokio::try_join!(self.fetch_node(name), feed.list(&self.api))?;
        let pods = objects.iter().filter_map(|object| match object {
            Object::Pod(pod) => Some((pod.uid.as_str(), pod.resource_version.as_str())),
            _ => None,
        });
        let pods: BTreeSet<(&str, &str)> = pods.collect();
        Ok(self.read(|cluster| {
            let copied = cluster
                .pods_on(name)
                .map(|pod| (pod.uid.as_str(), pod.resource_version.as_str()));
            cluster.nodes.get(name) == node.as_ref() && copied.collect::<BTreeSet<_>>() == pods
        }))
    }

    /// Drops the watches and lists again.
    pub fn distrust(&self) {
        self.state.relist.notify_waiters();
    }
}

impl State {
    fn set_behind(&self, position: usize, why: Option<String>) {
        let mut behind = self.behind.borrow_mut();
        match why {
            Some(why) => behind.insert(position, why),
            None => behind.remove(&position),
        };
        self.note_change();
    }

    fn note_change(&self) {
        self.changes.set(self.changes.get() + 1);
        self.changed.notify_waiters();
    }
}

/// Keeps one feed current for as long as the program runs. An empty `version` means that it must list first.
async fn follow(api: Api, state: Rc<State>, feed: Rc<Feed>, position: usize, mut version: String) {
    let mut pause = Duration::ZERO;
    loop {
        let round = async {
            if version.is_empty() {
                state.set_behind(position, Some(format!("listing {} again", feed.resource())));
                let (objects, listed) = feed.list(&api).await?;
                feed.replace(&mut state.cluster.borrow_mut(), objects);
                version = listed;
            }
            let url = feed.watch_url(&version);
            let on_line = |line: &[u8]| {
                if line.is_empty() {
                    state.set_behind(position, None);
                    return Continue(());
                }
                let Ok((event, reached)) = feed.event(line) else {
                    return Break(());
                };
                let cluster = &mut state.cluster.borrow_mut();
                match event {
                    Event::Expired => return Break(()),
                    Event::Bookmark => {}
                    Event::Removed(object) => object.remove(cluster, feed.bound_to.as_deref()),
                    Event::Put(object) => {
                        object.remove(cluster, feed.bound_to.as_deref());
                        object.put(cluster);
                    }
                }
                (version, pause) = (reached, Duration::ZERO);
                state.note_change();
                Continue(())
            };
            api.watch(&url, on_line).await
        };
        let ended = tokio::select! {
            ended = round => ended,
            () = state.relist.notified() => Ok(Some(())),
        };
        let why = match ended {
            Ok(None) => format!("watching {} again", feed.resource()),
            Err(error) if error.code() != Some(410) => {
                format!("watching {}: {error}", feed.resource())
            }
            Ok(Some(())) | Err(_) => {
                version.clear();
                format!("listing {} again", feed.resource())
            }
        };
        state.set_behind(position, Some(why));
        sleep(pause).await;
        pause = (pause * 2).clamp(Duration::from_millis(100), Duration::from_secs(2));
    }
}
