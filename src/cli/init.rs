//! `unmoor init`.

use super::{Invocation, session};
use crate::cluster::Scope;
use crate::model::report::Failure;
use crate::plan::{Plan, template};

pub async fn run(invocation: &Invocation) -> Result<String, Failure> {
    Ok(
        session::open(invocation, Plan::default(), Scope::Everything)
            .await?
            .mirror
            .read(template::for_cluster),
    )
}
