//! Ships only what was paid for.

use anyhow::{Result, ensure};
use tokio::sync::mpsc;
use tutti_rm::Topic;
use tutti_test::Coordinator;

const SHIP: Topic<String> = Topic::new("ship");

pub async fn run(tc: &Coordinator) -> Result<()> {
    let (van, mut parcels) = mpsc::unbounded_channel();
    let _serving = SHIP.handle(&tc.client, move |delivery| {
        println!("messages: shipping the {}, as parcel {}", delivery.message, delivery.id);
        std::future::ready(van.send(delivery.message))
    })?;
    for (item, paid) in [("cello", false), ("violin", true)] {
        let order = async {
            SHIP.send(&item.to_owned()).await?;
            ensure!(paid, "the {item} is not paid for");
            Ok(())
        };
        if let Err(error) = tc.client.transaction("order", order).await {
            println!("messages: {error}");
        }
    }
    tc.settled().await;
    ensure!(parcels.try_recv()? == "violin" && parcels.is_empty(), "the wrong parcels were shipped");
    Ok(())
}
