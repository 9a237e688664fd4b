"""Passes incoming messages to the live model, and subscribes to pictures only while a browser shows them."""

import zmq

from rtdic.dashboard.live.model import LiveModel
from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.messages.base import Inbox, dispatch
from rtdic.pipeline.messages.dashboard import DASHBOARD_MESSAGES
from rtdic.pipeline.messages.pictures import PICTURE_MESSAGES

_ALL_PICTURES_TOPIC = b""


class MessageReceiver:
    """A message of an unknown kind is skipped, and counted in the `dropped` of its link."""

    def __init__(self, model: LiveModel, status_link: MessageSocket, picture_link: MessageSocket) -> None:
        self._pictures = model.pictures
        self._picture_socket = picture_link.socket
        self._routes = [
            (Inbox(status_link, DASHBOARD_MESSAGES), model),
            (Inbox(picture_link, PICTURE_MESSAGES), model.pictures),
        ]
        self._poller = zmq.Poller()
        for link in (status_link, picture_link):
            self._poller.register(link.socket, zmq.POLLIN)
        self._topics: list[bytes] = []

    def receive_messages(self, timeout: float) -> None:
        """Handle at most one message from each link. Wait up to `timeout` seconds if there is none."""
        ready_sockets = dict(self._poller.poll(int(1000 * timeout)))
        for inbox, handler in self._routes:
            message = inbox.poll() if inbox.link.socket in ready_sockets else None
            if message is not None:
                dispatch(handler, message)
        self._update_subscriptions()

    def _update_subscriptions(self) -> None:
        """The other processes create no pictures while there is no subscriber."""
        topics = []
        if self._pictures.has_viewers:
            topics = [_ALL_PICTURES_TOPIC, self._pictures.deflection_cache.topic]
        for topic in self._topics:
            if topic not in topics:
                self._picture_socket.set(zmq.UNSUBSCRIBE, topic)
        for topic in topics:
            if topic not in self._topics:
                self._picture_socket.set(zmq.SUBSCRIBE, topic)
        if self._topics and not topics:
            self._pictures.clear_frames()
        self._topics = topics
