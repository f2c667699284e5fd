//! One thing that a rule found.

use std::fmt;

use super::rule::{Rule, Severity};

/// A Kubernetes object. `namespace` is empty for cluster-wide kinds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectRef {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }
}

/// `pod/default/web-0`, `pv/db`: also the spelling of a waiver's `object`.
impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind.as_str() {
            "PersistentVolume" => "pv".to_owned(),
            "PodDisruptionBudget" => "pdb".to_owned(),
            other => other.to_lowercase(),
        };
        match self.namespace.as_str() {
            "" => write!(f, "{kind}/{}", self.name),
            namespace => write!(f, "{kind}/{namespace}/{}", self.name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub severity: Severity,
    pub rule: Rule,
    pub node: Option<String>,
    pub object: Option<ObjectRef>,
    pub path: Option<String>,
    pub message: String,
    pub remedy: String,
}

impl Finding {
    /// With the rule's usual severity.
    pub fn new(rule: Rule, message: impl Into<String>) -> Self {
        Self {
            severity: rule.severity(),
            rule,
            node: None,
            object: None,
            path: None,
            message: message.into(),
            remedy: String::new(),
        }
    }

    /// For a case that is worse, or milder, than the rule's usual one.
    pub fn graded(mut self, severity: Severity) -> Self {
        self.severity = severity;
        self
    }

    pub fn on(mut self, node: &str) -> Self {
        self.node = Some(node.to_owned());
        self
    }

    pub fn about(mut self, object: impl Into<Option<ObjectRef>>) -> Self {
        self.object = object.into();
        self
    }

    pub fn at(mut self, path: impl fmt::Display) -> Self {
        self.path = Some(path.to_string());
        self
    }

    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = remedy.into();
        self
    }

    pub fn is_blocker(&self) -> bool {
        self.severity == Severity::Blocker
    }
}
