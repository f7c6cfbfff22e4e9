//! What the INFO and CONNECT of leaves and of routes have in common.

use serde::{Deserialize, Serialize};

use crate::access::spec::Rules;

/// An INFO's `import` or `export`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subjects {
    #[serde(skip_serializing_if = "is_default")]
    allow: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    deny: Option<Vec<String>>,
}

impl Subjects {
    /// `None` if the rules forbid nothing.
    pub fn new(Rules { allow, deny }: &Rules) -> Option<Self> {
        let deny = (!deny.is_empty()).then(|| deny.clone());
        Some(Self { allow: allow.clone(), deny }).filter(|subjects| !is_default(subjects))
    }

    /// With further denies of our own.
    pub fn into_rules(self, denies: &[String]) -> Rules {
        Rules { allow: self.allow, deny: [&self.deny.unwrap_or_default(), denies].concat() }
    }
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
