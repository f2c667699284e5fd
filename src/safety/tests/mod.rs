//! Each clause, alone, keeps a node from being clean; and each gap keeps a kubelet from being confirmed.

mod confirm;
mod proof;
