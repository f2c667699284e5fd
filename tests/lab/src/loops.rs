//! Loop devices. The whole machine shares them, so ours are known by what backs them, never by number or path.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;
use linux_raw_sys::loop_device::{LOOP_CLR_FD, LOOP_GET_STATUS64, loop_info64};
use rustix::ioctl::{Getter, NoArg, Opcode, ioctl};

pub const MAJOR: u32 = 7;

/// An attached loop device. It is held open, so its number cannot pass to someone else's file meanwhile.
pub struct Loop {
    file: File,
    info: loop_info64,
}

impl Loop {
    pub fn all() -> impl Iterator<Item = Self> {
        let names = fs::read_dir("/sys/block").into_iter().flatten().flatten();
        names
            .filter(|entry| entry.path().join("loop").exists())
            .filter_map(|entry| {
                let file = File::open(PathBuf::from("/dev").join(entry.file_name())).ok()?;
                // SAFETY: LOOP_GET_STATUS64 fills one loop_info64.
                let info = unsafe {
                    ioctl(
                        &file,
                        Getter::<{ LOOP_GET_STATUS64 as Opcode }, loop_info64>::new(),
                    )
                }
                .ok()?;
                Some(Self { file, info })
            })
    }

    pub fn number(&self) -> u32 {
        self.info.lo_number
    }

    /// The filesystem and inode of the backing file.
    pub fn backing_file(&self) -> (u64, u64) {
        (self.info.lo_device, self.info.lo_inode)
    }

    /// The number of the loop device beneath this one. A kubelet stacks one on each raw block volume, to lock it.
    pub fn stacked_on(&self) -> Option<u32> {
        (rustix::fs::major(self.info.lo_rdevice) == MAJOR)
            .then(|| rustix::fs::minor(self.info.lo_rdevice))
    }

    /// Whether the backing file is in the `/dev` that this process sees.
    pub fn is_backed_from_dev_of(&self, pid: u32) -> bool {
        fs::metadata(format!("/proc/{pid}/root/dev"))
            .is_ok_and(|dev| dev.dev() == self.info.lo_device)
    }

    /// The kernel detaches the device when its last user closes it.
    pub fn detach(self) -> Result<()> {
        // SAFETY: LOOP_CLR_FD takes no argument.
        Ok(unsafe { ioctl(&self.file, NoArg::<{ LOOP_CLR_FD as Opcode }>::new()) }?)
    }
}
