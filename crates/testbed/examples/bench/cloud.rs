//! As much of AWS's parameter store as `aws_ssm_parameter` needs, on loopback: something for a plan to refresh.

use std::{
    collections::HashMap,
    net::TcpListener,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub latency: Duration,
    /// A second's worth may come at once.
    pub calls_per_second: Option<u32>,
}

#[derive(Default)]
pub struct Service {
    pub limits: Limits,
    pub answered: usize,
    pub throttled: usize,
    parameters: HashMap<String, Value>,
    /// When the calls so far will have been paid for.
    paid_at: Option<Instant>,
}

pub struct Cloud {
    pub url: String,
    service: Arc<Mutex<Service>>,
    _runtime: Runtime,
}

impl Cloud {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let (service, runtime) = (Arc::<Mutex<Service>>::default(), Runtime::new()?);
        let routes = Router::new().fallback(respond).with_state(service.clone());
        runtime.spawn(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
        });
        Ok(Self {
            url,
            service,
            _runtime: runtime,
        })
    }

    pub fn service(&self) -> MutexGuard<'_, Service> {
        self.service.lock().unwrap()
    }
}

async fn respond(
    State(service): State<Arc<Mutex<Service>>>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    let latency = service.lock().unwrap().limits.latency;
    tokio::time::sleep(latency).await;
    let target = headers.get("x-amz-target").and_then(|it| it.to_str().ok());
    let action = target.unwrap_or_default().trim_start_matches("AmazonSSM.");
    match service
        .lock()
        .unwrap()
        .answer(action, &serde_json::from_slice(&body).unwrap_or_default())
    {
        Ok(answer) => (StatusCode::OK, Json(answer)),
        Err(kind) => (StatusCode::BAD_REQUEST, Json(json!({"__type": kind}))),
    }
}

impl Service {
    fn answer(&mut self, action: &str, request: &Value) -> Result<Value, &'static str> {
        if let Some(rate) = self.limits.calls_per_second {
            let (now, second) = (Instant::now(), Duration::from_secs(1));
            let paid_at = self.paid_at.map_or(now, |it| it.max(now)) + second / rate;
            if paid_at > now + second {
                self.throttled += 1;
                return Err("ThrottlingException");
            }
            self.paid_at = Some(paid_at);
        }
        self.answered += 1;
        let name = request["Name"]
            .as_str()
            .or(request["ParameterFilters"][0]["Values"][0].as_str());
        let name = name.unwrap_or_default();
        let found = self.parameters.get(name);
        match action {
            "GetParameter" => Ok(json!({"Parameter": found.ok_or("ParameterNotFound")?})),
            "DescribeParameters" => Ok(json!({"Parameters": Vec::from_iter(found)})),
            "ListTagsForResource" => Ok(json!({"TagList": []})),
            "PutParameter" => {
                let mut parameter = request.clone();
                parameter["ARN"] =
                    format!("arn:aws:ssm:eu-west-1:123456789012:parameter{name}").into();
                parameter["Version"] = 1.into();
                parameter["Tier"] = "Standard".into();
                parameter["DataType"] = "text".into();
                self.parameters.insert(name.to_owned(), parameter);
                Ok(json!({"Version": 1}))
            }
            _ => Err("InvalidAction"),
        }
    }
}
