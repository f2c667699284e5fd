//! The pods that unmoor creates, before they exist.

use super::finding::ObjectRef;
use super::node::Node;
use super::pod::Role;
use super::selector::Selector;
use super::text::short_digest;

/// One required anti-affinity term.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    /// None for all namespaces.
    pub namespace: Option<String>,
    pub selector: Selector,
    pub daemon_set: Option<ObjectRef>,
}

impl Term {
    /// Names the term in the annotation of the fence that has it.
    pub fn key(&self) -> String {
        short_digest(format!(
            "{} {}",
            self.namespace.as_deref().unwrap_or("*"),
            self.selector
        ))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnPod {
    pub role: Role,
    pub name: String,
    /// Term keys for a fence; volume names for an interlock or an anchor.
    pub covers: Vec<String>,
    pub terms: Vec<Term>,
    /// For an anchor, the namespace and name of its claim.
    pub claim: Option<(String, String)>,
}

impl OwnPod {
    /// The host pod of every command that acts, so that a resumed run finds that of a killed one.
    pub fn shared_host(node: &Node) -> Self {
        Self::new(Role::Host, node, "")
    }

    /// The same node and `seed` give the same name, so a repeated creation makes no second pod.
    pub fn new(role: Role, node: &Node, seed: &str) -> Self {
        let short: String = node
            .name
            .chars()
            .take_while(|&c| c != '.')
            .take(36)
            .collect();
        let name = format!(
            "unmoor-{}-{short}-{}",
            role.name(),
            short_digest(format!("{} {seed}", node.uid))
        );
        Self {
            role,
            name,
            covers: Vec::new(),
            terms: Vec::new(),
            claim: None,
        }
    }
}
