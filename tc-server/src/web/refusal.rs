//! A request that is refused, with its HTTP status.

use axum::{
    Json,
    extract::rejection::{JsonRejection, PathRejection, QueryRejection},
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header::WWW_AUTHENTICATE};
use tonic::{Code, Status};
use tutti_proto::{
    InvalidXid,
    v1::{Fault, FaultCode},
};

use crate::core::view;

pub(crate) struct Refusal(StatusCode, String);

impl Refusal {
    pub fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self(status, cause.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.0, Json(view::Refusal { error: self.1 })).into_response();
        if self.0 == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        let status = match fault.code() {
            FaultCode::Denied => StatusCode::FORBIDDEN,
            FaultCode::UnknownTransaction => StatusCode::NOT_FOUND,
            FaultCode::NotActive => StatusCode::CONFLICT,
            FaultCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, fault.message)
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        let is_stranger = status.code() == Code::Unauthenticated;
        Self::new(
            if is_stranger { StatusCode::UNAUTHORIZED } else { StatusCode::SERVICE_UNAVAILABLE },
            status.message(),
        )
    }
}

impl From<InvalidXid> for Refusal {
    fn from(error: InvalidXid) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }
}

macro_rules! from_rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Refusal {
            fn from(rejection: $rejection) -> Self {
                Self(rejection.status(), rejection.body_text())
            }
        }
    )*};
}

from_rejections!(JsonRejection, PathRejection, QueryRejection);
