//! The stock service, called over gRPC.

use sqlx::Pool;
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};
use tutti_rm::AtPool;
use tutti_tm::{Client, JoinLayer};

use super::{Db, sql};
use crate::proto::{
    Reservation, Reserved,
    stock_server::{Stock, StockServer},
};

struct Shelves {
    db: AtPool<Db>,
}

pub async fn serve(tc: &Client, database_url: &str, listener: TcpListener) -> anyhow::Result<()> {
    let db = AtPool::new(tc, Pool::<Db>::connect(database_url).await?).await?;
    // The layer runs each request inside its caller's transaction.
    let server = Server::builder().layer(JoinLayer::new(tc)).add_service(StockServer::new(Shelves { db }));
    Ok(server.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true))).await?)
}

#[tonic::async_trait]
impl Stock for Shelves {
    async fn reserve(&self, request: Request<Reservation>) -> Result<Response<Reserved>, Status> {
        let Reservation { item, quantity } = request.into_inner();
        let quantity = i64::from(quantity);
        let taken = sqlx::query(sql(
            "UPDATE shop_stock SET quantity = quantity - $1 WHERE item = $2 AND quantity >= $3",
        ))
        .bind(quantity)
        .bind(&item)
        .bind(quantity)
        .execute(&self.db)
        .await
        .map_err(internal)?;
        if taken.rows_affected() == 0 {
            return Err(Status::failed_precondition("not enough in stock"));
        }
        let price: i64 = sqlx::query_scalar(sql("SELECT price FROM shop_stock WHERE item = $1"))
            .bind(&item)
            .fetch_one(&self.db)
            .await
            .map_err(internal)?;
        // An error from here on needs no clean-up: it undoes the UPDATE above, and the rest of the order.
        let total = price
            .saturating_mul(quantity)
            .try_into()
            .map_err(|_| Status::out_of_range("it costs too much"))?;
        Ok(Response::new(Reserved { total }))
    }
}

fn internal(error: sqlx::Error) -> Status {
    Status::internal(error.to_string())
}
