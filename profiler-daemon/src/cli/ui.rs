//! `inflight ui`.

use std::io::{self, Write};
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use clap::Args;
use tokio::net::TcpListener;

use super::Socket;
use super::signals::Signals;
use crate::api::client::Client;
use crate::ui;

#[derive(Args)]
#[command(
    after_help = "It listens on loopback only. From another machine, forward its port with ssh -L."
)]
pub struct Ui {
    #[command(flatten)]
    socket: Socket,
    /// The port to listen on [default: any that is free]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

impl Ui {
    pub async fn run(self) -> Result<()> {
        let (mut signals, client) = (Signals::catch()?, Client::connect(&self.socket.path).await?);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {}", self.port))?;
        let token = ui::new_token()?;
        writeln!(io::stdout(), "http://{}/{token}/", listener.local_addr()?)?;
        log::info!("open that address in a browser, and keep it to yourself; Ctrl-C to stop");
        tokio::select! {
            served = axum::serve(listener, ui::router(client, token)) => Ok(served?),
            _ = signals.next() => Ok(()),
        }
    }
}
