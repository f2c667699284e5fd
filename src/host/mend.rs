//! Carries out mends on a host.

use super::scripts::MEND;
use super::session::Session;
use crate::model::mend::Mend;
use crate::ports::HostError;

/// Stops at the first that fails.
pub async fn mend(
    session: &mut Session,
    mends: &[Mend],
    enter: Option<u32>,
) -> Result<(), HostError> {
    let words = |mend: &Mend| match mend {
        Mend::Unmount(path) => vec![b"unmount".to_vec(), path.to_bytes()],
        Mend::RemoveEmpty(path) => vec![b"remove-empty".to_vec(), path.to_bytes()],
        Mend::RemoveCsi(path) => vec![b"remove-csi".to_vec(), path.to_bytes()],
        Mend::Restore { directory, json } => vec![
            b"restore".to_vec(),
            directory.to_bytes(),
            json.clone().into_bytes(),
        ],
    };
    // Small batches keep within the host's limit on arguments, and within the session's on silence.
    for batch in mends.chunks(200) {
        let reply = session
            .run(
                MEND,
                &batch.iter().flat_map(words).collect::<Vec<_>>(),
                enter,
            )
            .await?;
        if reply.status != 0 {
            return Err(HostError(reply.text()));
        }
    }
    Ok(())
}
