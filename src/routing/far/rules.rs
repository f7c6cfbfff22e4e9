//! Who is told of whose interest, and where a message may go on to. These are nats-server's rules:
//! in a mixed network, any others would lose messages or double them.
//!
//! One more holds throughout: nothing goes back to the leaf cluster that it came from.

use super::Role;

/// Starts the subjects by which leaves find a loop.
pub const LOOP_PREFIX: &[u8] = b"$LDS.";

/// Where interest comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// This server's clients, and the server itself.
    Own,
    /// A pattern that leads somewhere, though nobody subscribes to it.
    Entrance,
    /// The clients of another server in our cluster.
    Route,
    /// That server's leaves.
    RoutedLeaf,
    Gateway,
    /// A link on which we are the hub.
    Hub,
    Spoke,
}

/// Links with the same ear are told the same, but for what their own cluster wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ear {
    pub role: Role,
    pub is_isolated: bool,
}

/// Some of a queue group's members. The next tier is tried only if none of them takes a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// The clients of the whole cluster.
    Cluster,
    /// Those of this server alone, when its importers are served too.
    Server,
    /// The rest of them.
    Routes,
    Leaves,
    Gateways,
}

impl Source {
    pub fn of(role: Role, has_origin: bool) -> Self {
        match role {
            Role::Route if has_origin => Self::RoutedLeaf,
            Role::Route => Self::Route,
            Role::Gateway => Self::Gateway,
            Role::Hub => Self::Hub,
            Role::Spoke => Self::Spoke,
        }
    }

    pub fn is_leaf(self) -> bool {
        matches!(self, Self::Hub | Self::Spoke)
    }

    /// Whether it gets what its account imports. Other servers of ours import for themselves.
    pub fn is_fed(self) -> bool {
        self == Self::Own || self.is_leaf()
    }

    pub fn is_told_to(self, ear: Ear, is_loop_subject: bool) -> bool {
        use Source::{Entrance, Hub, Own, Route, RoutedLeaf};
        match ear.role {
            Role::Route => matches!(self, Own | Hub),
            Role::Gateway => matches!(self, Own | Hub | Route | RoutedLeaf),
            _ if ear.is_isolated && self.is_leaf() => false,
            Role::Hub => true,
            // Each server of a cluster has its own link to the hub, and speaks for itself.
            Role::Spoke => matches!(self, Own | Entrance | Hub) || is_loop_subject,
        }
    }

    /// Whether its link is sent a message that came by a link `from`, or else from this server.
    #[inline]
    pub fn takes(self, from: Option<Role>, is_service_reply: bool) -> bool {
        match self {
            Self::Own | Self::Entrance => false,
            Self::Route | Self::RoutedLeaf => !matches!(from, Some(Role::Route | Role::Spoke)),
            Self::Gateway => !matches!(from, Some(Role::Route | Role::Gateway)),
            Self::Hub => true,
            Self::Spoke => from != Some(Role::Route) || is_service_reply,
        }
    }
}

impl Ear {
    pub const ALL: [Self; 6] = [
        Self { role: Role::Route, is_isolated: false },
        Self { role: Role::Gateway, is_isolated: false },
        Self { role: Role::Hub, is_isolated: false },
        Self { role: Role::Hub, is_isolated: true },
        Self { role: Role::Spoke, is_isolated: false },
        Self { role: Role::Spoke, is_isolated: true },
    ];
}

impl Tier {
    /// By their numbers.
    pub const ALL: [Self; 5] =
        [Self::Cluster, Self::Server, Self::Routes, Self::Leaves, Self::Gateways];

    #[inline]
    pub fn has(self, source: Source) -> bool {
        match source {
            Source::Own => matches!(self, Self::Cluster | Self::Server),
            Source::Route => matches!(self, Self::Cluster | Self::Routes),
            Source::RoutedLeaf | Source::Hub | Source::Spoke => self == Self::Leaves,
            Source::Gateway => self == Self::Gateways,
            Source::Entrance => false,
        }
    }

    pub fn next(self) -> Option<Self> {
        match self {
            Self::Cluster | Self::Routes => Some(Self::Leaves),
            Self::Leaves => Some(Self::Gateways),
            Self::Server | Self::Gateways => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Source::*;
    use super::*;

    const SOURCES: [Source; 7] = [Own, Entrance, Route, RoutedLeaf, Gateway, Hub, Spoke];

    fn those(test: impl Fn(Source) -> bool) -> Vec<Source> {
        SOURCES.into_iter().filter(|&source| test(source)).collect()
    }

    #[test]
    fn each_ear_hears_its_sources() {
        let no_leaves = &[Own, Entrance, Route, RoutedLeaf, Gateway][..];
        let cluster = &[Own, Route, RoutedLeaf, Hub][..];
        for (role, is_isolated, ordinary, loop_subjects) in [
            (Role::Route, false, &[Own, Hub][..], &[Own, Hub][..]),
            (Role::Gateway, false, cluster, cluster),
            (Role::Hub, false, &SOURCES, &SOURCES),
            (Role::Hub, true, no_leaves, no_leaves),
            (Role::Spoke, false, &[Own, Entrance, Hub], &SOURCES),
            (Role::Spoke, true, &[Own, Entrance], no_leaves),
        ] {
            let ear = Ear { role, is_isolated };
            assert_eq!(those(|it| it.is_told_to(ear, false)), ordinary, "{ear:?}");
            assert_eq!(those(|it| it.is_told_to(ear, true)), loop_subjects, "{ear:?}");
        }
    }

    #[test]
    fn a_message_goes_on_by_where_it_came_from() {
        let all = &[Route, RoutedLeaf, Gateway, Hub, Spoke][..];
        for (from, is_service_reply, takers) in [
            (None, false, all),
            (Some(Role::Hub), false, all),
            (Some(Role::Spoke), false, &[Gateway, Hub, Spoke]),
            (Some(Role::Gateway), false, &[Route, RoutedLeaf, Hub, Spoke]),
            (Some(Role::Route), false, &[Hub]),
            (Some(Role::Route), true, &[Hub, Spoke]),
        ] {
            assert_eq!(those(|it| it.takes(from, is_service_reply)), takers, "{from:?}");
        }
    }

    #[test]
    fn a_group_is_served_in_the_cluster_then_by_leaves_then_abroad() {
        let tiers = std::iter::successors(Some(Tier::Cluster), |tier| tier.next());
        let members: Vec<_> = tiers.map(|tier| those(|it| tier.has(it))).collect();
        assert_eq!(members, [&[Own, Route][..], &[RoutedLeaf, Hub, Spoke], &[Gateway]]);
        assert!(Tier::ALL.into_iter().zip(0..).all(|(tier, number)| tier as u8 == number));
    }
}
