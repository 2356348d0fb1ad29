//! Who a caller is, and the one place that says what it may ask.

use std::{fmt, str::FromStr};

use sha2::{Digest, Sha256};
use tutti_proto::v1::{Fault, FaultCode, request::Body};
use uuid::Uuid;

use crate::core::Core;

/// What kind of work a caller is trusted with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// A service: it begins, joins and decides transactions, and carries out phase two.
    Client,
    /// A person or a tool that looks at transactions, without their row values.
    Viewer,
    /// A person or a tool that also sees row values, and acts. It takes no part in transactions.
    Operator,
    /// Anybody, on a coordinator that checks no credentials.
    Unchecked,
}

/// A caller whose credentials have been checked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Principal {
    /// Safe to log.
    pub name: String,
    pub role: Role,
    /// Databases' names, or whole resource ids. None stands for all.
    pub resources: Option<Vec<String>>,
}

impl Principal {
    /// A resource's id is its database's name, a slash and a UUID.
    fn covers(&self, resource: &str) -> bool {
        let database = resource.rsplit_once('/').map_or(resource, |(name, _)| name);
        self.resources.as_ref().is_none_or(|all| all.iter().any(|one| one == resource || one == database))
    }

    /// Refuses a request that is outside this caller's role or resources.
    pub fn permit(&self, core: &Core, request: &Body) -> Result<(), Fault> {
        // No catch-all, so that a new kind of request has to be placed.
        let resource = match request {
            Body::Hello(_) | Body::Status(_) => return Ok(()),
            Body::Doom(_)
            | Body::Begin(_)
            | Body::Commit(_)
            | Body::Rollback(_)
            | Body::Report(_)
            | Body::Cancel(_) => None,
            Body::Serve(request) => Some(&request.resource),
            Body::Register(request) => Some(&request.resource),
            Body::Reserve(request) => Some(&request.resource),
            Body::Check(request) => Some(&request.resource),
            Body::Blocked(request) => Some(&request.resource),
        };
        if matches!(self.role, Role::Viewer | Role::Operator) {
            return self.deny(&format!(
                "has the role {}, and taking part in transactions needs a client's",
                self.role
            ));
        }
        let behind = self.resources.as_ref().and_then(|_| core.resource_behind(request));
        resource
            .map(String::as_str)
            .into_iter()
            .chain(behind)
            .try_for_each(|resource| self.permit_resource(resource))
    }

    /// Refuses a client, since whoever learns an XID may join its transaction.
    pub fn permit_looking(&self) -> Result<(), Fault> {
        match self.role {
            Role::Client => self.deny("has the role client, and this needs a viewer's or an operator's"),
            _ => Ok(()),
        }
    }

    /// Refuses anybody but an operator of all these resources. None stands for a whole transaction.
    pub fn permit_acting(&self, resources: Option<&[&str]>) -> Result<(), Fault> {
        match (self.role, resources) {
            (Role::Client | Role::Viewer, _) => {
                self.deny(&format!("has the role {}, and this needs an operator's", self.role))
            }
            (_, Some(resources)) => resources.iter().try_for_each(|resource| self.permit_resource(resource)),
            (_, None) if self.resources.is_none() => Ok(()),
            (_, None) => self.deny("is limited to some resources, so it may not stop a whole transaction"),
        }
    }

    /// Whether it may see the row values of a resource.
    pub fn sees(&self, resource: &str) -> bool {
        matches!(self.role, Role::Operator | Role::Unchecked) && self.covers(resource)
    }

    fn permit_resource(&self, resource: &str) -> Result<(), Fault> {
        if self.covers(resource) {
            return Ok(());
        }
        let shown = &resource[..resource.floor_char_boundary(200)];
        self.deny(&format!("may not use the resource {shown:?}: add its database to the token's resources"))
    }

    fn deny(&self, why: &str) -> Result<(), Fault> {
        Err(Fault::new(FaultCode::Denied, format!("the token {:?} {why}", self.name)))
    }

    /// The id that the core knows a client by. Another principal that claims the same one gets another.
    pub fn client_id(&self, claimed: Uuid) -> Vec<u8> {
        Sha256::new().chain_update(claimed).chain_update(&self.name).finalize()[..size_of::<Uuid>()].to_vec()
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |role: &Self| text.trim().eq_ignore_ascii_case(&role.to_string());
        [Self::Client, Self::Viewer, Self::Operator]
            .into_iter()
            .find(named)
            .ok_or("role is \"client\", \"viewer\" or \"operator\"")
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Client => "client",
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Unchecked => "unchecked",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_is_a_database_name_or_a_whole_id() {
        let resources = Some(vec!["orders".into(), "stock/1".into()]);
        let principal = Principal { name: "shop".into(), role: Role::Client, resources };
        for resource in ["orders/1", "orders/2", "orders", "stock/1"] {
            assert!(principal.covers(resource), "{resource}");
        }
        for resource in ["orders2/1", "Orders/1", "orders/x/1", "x/orders", "stock/2", "stock", ""] {
            assert!(!principal.covers(resource), "{resource}");
        }
    }
}
