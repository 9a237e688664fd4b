"""OPC UA subscriptions that read the snapshot when they publish, so that they add no cost per field."""

import time
from collections.abc import Callable
from typing import Any

from asyncua import ua
from asyncua.common.utils import ServiceError
from asyncua.server.internal_server import InternalServer
from asyncua.server.internal_subscription import InternalSubscription
from asyncua.server.monitored_item_service import MonitoredItemService, MonitoredItemValues
from asyncua.server.subscription_service import SubscriptionService
from asyncua.ua.status_codes import StatusCodes

from rtdic.integrations.opcua_nodes import SnapshotNodes

_MIN_INTERVAL_MS = 50.0
_MAX_INTERVAL_MS = 3_600_000.0
_MAX_MONITORED_ITEMS = 20_000
_THROTTLE_FACTOR = 3  # pause between samples, as a multiple of the CPU time of a sample


class SnapshotSubscriptionService(SubscriptionService):
    def __init__(self, server: InternalServer, nodes: SnapshotNodes) -> None:
        super().__init__(server.aspace, server)
        self._nodes = nodes

    async def create_subscription(
        self,
        params: ua.CreateSubscriptionParameters,
        callback: Callable[..., Any],
        session_id: ua.NodeId,
        request_callback: Callable[..., Any] | None = None,
    ) -> ua.CreateSubscriptionResult:
        params.RequestedPublishingInterval = _clamp_interval(params.RequestedPublishingInterval)
        result = await super().create_subscription(params, callback, session_id, request_callback)
        subscription = self.subscriptions[result.SubscriptionId]
        items = _SampledItems(subscription, self._nodes)
        subscription.monitored_item_srv = items
        subscription.publish_results = items.sample_and_publish  # type: ignore[method-assign]
        return result

    def modify_subscription(self, params: ua.ModifySubscriptionParameters) -> ua.ModifySubscriptionResult:
        params.RequestedPublishingInterval = _clamp_interval(params.RequestedPublishingInterval)
        return super().modify_subscription(params)

    async def create_monitored_items(
        self, params: ua.CreateMonitoredItemsParameters, read_denial: Any = None
    ) -> list[ua.MonitoredItemCreateResult]:
        item_count = sum(
            len(subscription.monitored_item_srv._monitored_items)
            for subscription in self.subscriptions.values()
        )
        if item_count + len(params.ItemsToCreate) > _MAX_MONITORED_ITEMS:
            raise ServiceError(StatusCodes.BadTooManyMonitoredItems)
        return await super().create_monitored_items(params, read_denial)


def _clamp_interval(interval: float) -> float:
    return min(interval, _MAX_INTERVAL_MS) if interval > _MIN_INTERVAL_MS else _MIN_INTERVAL_MS


class _SampledItems(MonitoredItemService):
    def __init__(self, subscription: InternalSubscription, nodes: SnapshotNodes) -> None:
        super().__init__(subscription, subscription.monitored_item_srv.aspace)
        self._nodes = nodes
        self._publish = subscription.publish_results
        self._state: object = None
        self._next_sample_time = 0.0

    async def sample_and_publish(self, requestdata: Any = None) -> bool:
        """Sample and publish. Samples are skipped to limit CPU use, unless health or an alarm changed."""
        self._nodes.refresh_snapshot()
        state = (self._nodes.snapshot.problem, self._nodes.snapshot.alarms)
        if state == self._state and time.monotonic() < self._next_sample_time:
            return await self._publish(requestdata)
        start = time.thread_time()
        for handle, item in self._monitored_datachange.items():
            if target := self._monitored_items[item].read_value_id:
                await self.trigger_datachange(handle, target.NodeId, target.AttributeId)
        published = await self._publish(requestdata)
        self._state = state
        self._next_sample_time = time.monotonic() + _THROTTLE_FACTOR * (time.thread_time() - start)
        return published

    def _is_deadband_exceeded(self, values: MonitoredItemValues, flt: ua.DataChangeFilter) -> bool:
        """Apply the deadband only to floats of unchanged status. asyncua's would hide a permit change."""
        old, new = values.old_dvalue, values.current_dvalue
        if not (old and new and old.StatusCode == new.StatusCode and isinstance(new.to_python(), float)):
            return True
        return super()._is_deadband_exceeded(values, flt)
