//! Writes straight to a cluster's etcd, which is many times faster than through its API server.

use prost::Message;

use crate::cluster::Cluster;
use crate::process::run;
use crate::wait::OrFail;

/// etcd's default `--max-txn-ops`.
const MOST_OPERATIONS: usize = 128;

/// `etcdserverpb.TxnRequest`, with no conditions.
#[derive(Message)]
struct Transaction {
    #[prost(message, repeated, tag = 2)]
    operations: Vec<Operation>,
}

#[derive(Message)]
pub struct Operation {
    #[prost(message, optional, tag = 2)]
    put: Option<Entry>,
    #[prost(message, optional, tag = 3)]
    delete: Option<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

impl Operation {
    pub fn put(key: Vec<u8>, value: Vec<u8>) -> Self {
        Self {
            put: Some(Entry { key, value }),
            delete: None,
        }
    }

    pub fn delete(key: Vec<u8>) -> Self {
        Self {
            put: None,
            delete: Some(Entry {
                key,
                value: Vec::new(),
            }),
        }
    }
}

pub fn write(cluster: &Cluster, operations: impl Iterator<Item = Operation>) {
    let mut operations = operations.peekable();
    while operations.peek().is_some() {
        commit(
            cluster,
            &Transaction {
                operations: operations.by_ref().take(MOST_OPERATIONS).collect(),
            },
        );
    }
}

/// A gRPC call is an HTTP/2 POST of one message, after a flag for compression and the message's length.
fn commit(cluster: &Cluster, transaction: &Transaction) {
    let message = transaction.encode_to_vec();
    let length = u32::try_from(message.len()).or_fail().to_be_bytes();
    std::fs::write(
        cluster.file("transaction"),
        [&[0][..], &length, &message].concat(),
    )
    .or_fail();
    let mut curl = cluster.operator("curl");
    curl.args([
        "--silent",
        "--show-error",
        "--http2-prior-knowledge",
        "--output",
        "/dev/null",
        "--dump-header",
        "-",
    ]);
    curl.args([
        "--header",
        "Content-Type: application/grpc",
        "--data-binary",
        "@transaction",
    ]);
    let headers = run(curl.arg("http://127.0.0.1:2379/etcdserverpb.KV/Txn")).or_fail();
    assert!(
        headers.lines().any(|line| line.trim() == "grpc-status: 0"),
        "etcd refused a transaction: {headers}"
    );
}
