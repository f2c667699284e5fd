//! The command line of `unmoor status`.

use clap::Args;

use super::invocation::Invocation;
use super::options::Settings;
use crate::cluster::Scope;
use crate::commands::status;
use crate::model::report::{Failure, Report};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(invocation: &Invocation, arguments: Arguments) -> Result<Report, Failure> {
    let Settings { plan: path, host } = arguments.settings;
    let plan = invocation.plan(path.as_deref(), host)?;
    status::run(
        &invocation.connect(plan, Scope::Everything, false).await?,
        path.is_some(),
    )
    .await
}
