//! Kubernetes release numbers.

use anyhow::{Result, bail};

/// The minor number of a release written as `1.24.3`.
pub fn minor(version: &str) -> Result<u32> {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    match version.split('.').collect::<Vec<_>>()[..] {
        ["1", minor, patch] if is_number(minor) && is_number(patch) => Ok(minor.parse()?),
        _ => bail!("{version:?} is not a Kubernetes release; write it like 1.24.3"),
    }
}

#[cfg(test)]
mod tests {
    use super::minor;

    #[test]
    fn only_plain_releases_are_accepted() {
        assert_eq!(minor("1.24.3").unwrap(), 24);
        for bad in [
            "",
            "1.24",
            "v1.24.3",
            "1.24.x",
            "1.+2.3",
            "1.24.3/..",
            "2.0.0",
        ] {
            assert!(minor(bad).is_err(), "{bad}");
        }
    }
}
