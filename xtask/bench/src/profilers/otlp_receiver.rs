//! A gRPC server on loopback that accepts every call and keeps its body. Decoding waits until
//! the run is over, to take no CPU from the workload.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc;

use anyhow::Result;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, HeaderValue, Response};
use prost::bytes::Bytes;
use tokio::net::{TcpListener, TcpStream};

/// The flag and length of an uncompressed message with no fields.
const EMPTY_MESSAGE: Bytes = Bytes::from_static(&[0; 5]);
/// Wide enough that the sender never waits for us.
const WINDOW_BYTES: u32 = 32 << 20;

pub struct Receiver {
    pub address: SocketAddr,
    requests: mpsc::Receiver<Vec<u8>>,
}

impl Receiver {
    /// Serves until the process exits.
    pub fn start() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?;
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            runtime.block_on(async {
                while let Ok((stream, _)) = listener.accept().await {
                    tokio::spawn(serve(stream, sender.clone()));
                }
            });
        });
        Ok(Self { address, requests })
    }

    pub fn requests(&self) -> Vec<Vec<u8>> {
        self.requests.try_iter().collect()
    }
}

async fn serve(stream: TcpStream, sender: mpsc::Sender<Vec<u8>>) -> Result<()> {
    let mut connection = h2::server::Builder::new()
        .initial_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .handshake(stream)
        .await?;
    while let Some((request, reply)) = connection.accept().await.transpose()? {
        tokio::spawn(answer(request.into_body(), reply, sender.clone()));
    }
    Ok(())
}

async fn answer(
    mut body: RecvStream,
    mut reply: SendResponse<Bytes>,
    sender: mpsc::Sender<Vec<u8>>,
) -> Result<()> {
    let mut request = Vec::new();
    while let Some(chunk) = body.data().await.transpose()? {
        body.flow_control().release_capacity(chunk.len())?;
        request.extend_from_slice(&chunk);
    }
    sender.send(request)?;
    let head = Response::builder().header("content-type", "application/grpc").body(())?;
    let mut stream = reply.send_response(head, false)?;
    stream.send_data(EMPTY_MESSAGE, false)?;
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static("0"));
    Ok(stream.send_trailers(trailers)?)
}
