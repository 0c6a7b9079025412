// SPDX-License-Identifier: GPL-2.0-only
/* Linux's Ethernet devices. Their packets go to Mortise's stack: the container has none. */

#include <linux/etherdevice.h>
#include <linux/if_arp.h>
#include <linux/netdevice.h>
#include <linux/rtnetlink.h>
#include <linux/tcp.h>
#include <asm/host.h>

#define MOST_LINKS 8
/* What may wait to be sent, and how many packets to be collected. */
#define SENDING_BYTES (256 << 10)
#define ARRIVED_PACKETS 512
/* This much of a long packet, which covers any headers, is in one piece. */
#define HEAD_BYTES 192
/* Until it first has a carrier, or for so long, a link holds packets back that it would drop. */
#define TRAINING_JIFFIES (5 * HZ)

static struct link {
	struct net_device *device;
	struct sk_buff_head arrived;
	u32 dropped, sending_bytes;
	/* Whether the client waits to hear of an arrival, and of room. */
	bool awaits_arrival, awaits_room;
	bool is_training;
} links[MOST_LINKS];

static int link_count;
static u64 events;

static void tell(bool *awaits)
{
	if (*awaits)
		host_ring(events);
	*awaits = false;
}

static rx_handler_result_t take_arrival(struct sk_buff **packet)
{
	struct link *link = rcu_dereference((*packet)->dev->rx_handler_data);

	if (skb_queue_len(&link->arrived) < ARRIVED_PACKETS) {
		__skb_queue_tail(&link->arrived, *packet);
		tell(&link->awaits_arrival);
	} else {
		link->dropped++;
		kfree_skb(*packet);
	}
	return RX_HANDLER_CONSUMED;
}

static void end_training(struct net_device *only)
{
	for (struct link *link = links; link < links + link_count; link++) {
		if (only && only != link->device)
			continue;
		link->is_training = false;
		tell(&link->awaits_room);
	}
}

static void end_all_training(struct timer_list *timer)
{
	end_training(NULL);
}

static DEFINE_TIMER(training, end_all_training);

static int note_change(struct notifier_block *block, unsigned long event, void *about)
{
	struct net_device *device = netdev_notifier_info_to_dev(about);

	if (event == NETDEV_CHANGE && netif_carrier_ok(device))
		end_training(device);
	/* The next instance finds what is plugged in by then. */
	if (event == NETDEV_UNREGISTER && rcu_access_pointer(device->rx_handler) == take_arrival)
		panic("%s has been unplugged", device->name);
	return NOTIFY_DONE;
}

static struct notifier_block on_change = { .notifier_call = note_change };

static int open_link(struct link *link, struct net_device *device)
{
	int error = netdev_rx_handler_register(device, take_arrival, link);

	link->device = device;
	link->awaits_arrival = true;
	__skb_queue_head_init(&link->arrived);
	/* Tags stay in their packets, and packets stay apart. */
	device->wanted_features &= ~(NETIF_F_HW_VLAN_CTAG_RX | NETIF_F_GRO | NETIF_F_LRO);
	netdev_update_features(device);
	error = error ?: dev_open(device, NULL) ?: dev_set_allmulti(device, 1);
	link->is_training = !netif_carrier_ok(device);
	return error;
}

int mortise_links_open(u64 bell)
{
	struct net_device *device;
	int error = register_netdevice_notifier(&on_change);

	events = bell;
	rtnl_lock();
	for_each_netdev(&init_net, device)
		if (!error && device->type == ARPHRD_ETHER && link_count < MOST_LINKS)
			error = open_link(&links[link_count++], device);
	rtnl_unlock();
	mod_timer(&training, jiffies + TRAINING_JIFFIES);
	return error ?: link_count;
}

static bool has_checksums(struct net_device *device)
{
	return device->features & NETIF_F_HW_CSUM;
}

void mortise_link_describe(u32 index, struct host_link *into)
{
	const netdev_features_t segmentation = NETIF_F_SG | NETIF_F_TSO | NETIF_F_TSO6;
	struct net_device *device = links[index].device;

	ether_addr_copy(into->address, device->dev_addr);
	into->mtu = device->mtu;
	into->has_checksums = has_checksums(device);
	into->has_segmentation = has_checksums(device) &&
		(device->features & segmentation) == segmentation && device->gso_max_size >= U16_MAX;
	into->has_carrier = netif_carrier_ok(device);
}

static void note_sent(struct sk_buff *packet)
{
	struct link *link = &links[packet->mark >> 24];

	link->sending_bytes -= packet->mark & 0xffffff;
	if (link->sending_bytes <= SENDING_BYTES / 2)
		tell(&link->awaits_room);
}

static struct sk_buff *copy_packet(struct net_device *device, const u8 *from, u32 bytes)
{
	u32 head = bytes <= SKB_MAX_HEAD(LL_RESERVED_SPACE(device)) ? bytes : HEAD_BYTES;
	u32 spare = device->needed_headroom + NET_SKB_PAD;
	struct sk_buff *packet;
	int error;

	packet = alloc_skb_with_frags(spare + head + device->needed_tailroom, bytes - head,
				      PAGE_ALLOC_COSTLY_ORDER, &error, GFP_ATOMIC | __GFP_NOWARN);
	if (!packet)
		return NULL;
	skb_reserve(packet, spare);
	skb_put(packet, head);
	packet->len = bytes;
	packet->data_len = bytes - head;
	skb_store_bits(packet, 0, from, bytes);
	return packet;
}

/* The client has checked that the offsets lie within the packet. */
static void ask_offloads(struct sk_buff *packet, const struct host_packet *work)
{
	u32 payload;

	if (!work->checksum_start ||
	    !skb_partial_csum_set(packet, work->checksum_start, work->checksum_offset) ||
	    !work->segment_bytes)
		return;
	payload = packet->len - skb_tcp_all_headers(packet);
	if (payload <= work->segment_bytes)
		return;
	skb_shinfo(packet)->gso_size = work->segment_bytes;
	skb_shinfo(packet)->gso_segs = DIV_ROUND_UP(payload, work->segment_bytes);
	skb_shinfo(packet)->gso_type = packet->protocol == htons(ETH_P_IP) ? SKB_GSO_TCPV4 : SKB_GSO_TCPV6;
}

u32 mortise_link_transmit(u32 index, const struct host_packet *packets, u32 count, const u8 *from)
{
	struct link *link = &links[index];
	u32 taken;

	for (taken = 0; taken < count && !link->is_training; from += packets[taken++].bytes) {
		struct sk_buff *packet;

		if (link->sending_bytes > SENDING_BYTES)
			break;
		packet = copy_packet(link->device, from, packets[taken].bytes);
		/* With nothing on its way, no room will come, and the packet is lost. */
		if (!packet && link->sending_bytes)
			break;
		if (!packet)
			continue;
		packet->dev = link->device;
		packet->protocol = ((struct ethhdr *)packet->data)->h_proto;
		skb_reset_mac_header(packet);
		skb_set_network_header(packet, ETH_HLEN);
		ask_offloads(packet, &packets[taken]);
		packet->mark = index << 24 | packet->truesize;
		packet->destructor = note_sent;
		link->sending_bytes += packet->truesize;
		dev_queue_xmit(packet);
	}
	link->awaits_room |= taken < count;
	return taken;
}

struct host_arrivals mortise_link_receive(u32 index, struct host_packet *packets, u32 count,
					  u8 *into, u32 room)
{
	struct link *link = &links[index];
	struct host_arrivals arrivals = { .dropped = link->dropped };
	u32 longest = ETH_HLEN + link->device->mtu;
	struct sk_buff *packet;

	link->dropped = 0;
	while (arrivals.count < count && room - arrivals.bytes >= longest &&
	       (packet = __skb_dequeue(&link->arrived))) {
		u32 bytes = ETH_HLEN + packet->len;

		if (bytes <= longest && !skb_copy_bits(packet, -ETH_HLEN, into + arrivals.bytes, bytes)) {
			packets[arrivals.count++] = (struct host_packet) {
				.bytes = bytes,
				.verified = packet->ip_summed == CHECKSUM_UNNECESSARY,
			};
			arrivals.bytes += bytes;
		} else {
			arrivals.dropped++;
		}
		consume_skb(packet);
	}
	arrivals.more = !skb_queue_empty(&link->arrived);
	link->awaits_arrival = !arrivals.more;
	return arrivals;
}
