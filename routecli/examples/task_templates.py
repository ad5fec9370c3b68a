"""The task categories of the synthetic agent workload, with English and Chinese prompts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskTemplate:
    """One task category. Token counts are medians, and texts are keyed by language code."""

    category: str
    tasks_per_day: int
    complexity: str
    phase: str
    difficulty: float
    tool_count_range: tuple[int, int]  # The minimum and maximum, inclusive.
    attachment_tokens: int
    output_tokens: int
    prompts: dict[str, tuple[str, ...]]
    responses: dict[str, str]


PLACEHOLDER_VALUES = {
    "en": {
        "city": ("Lisbon", "Nairobi", "Osaka", "Denver", "Chengdu"),
        "paper": ("release notes", "meeting minutes", "support thread", "vendor contract"),
        "service": ("billing", "search", "checkout", "login", "upload"),
    },
    "zh": {
        "city": ("杭州", "成都", "大阪", "里斯本", "深圳"),
        "paper": ("发布说明", "会议纪要", "客服记录", "采购合同"),
        "service": ("计费", "搜索", "结算", "登录", "上传"),
    },
}

# 180 tasks per day, split 35%, 20%, 18%, 12%, 10% and 5%.
TASK_TEMPLATES = (
    TaskTemplate(
        category="simple_qa",
        tasks_per_day=63,
        complexity="simple",
        phase="short-circuit",
        difficulty=-0.3,
        tool_count_range=(0, 0),
        attachment_tokens=20,
        output_tokens=90,
        prompts={
            "en": (
                "What time zone is {city} in?",
                "What is {number} times 12?",
                "How do you say 'invoice' in French?",
                "Why is the sky blue? One sentence.",
            ),
            "zh": ("{city}属于哪个时区？", "{number} 乘以 12 等于多少？", "“发票”用英语怎么说？"),
        },
        responses={
            "en": "Here is the short answer to your question.",
            "zh": "下面是这个问题的简短回答，如需更多细节请告诉我。",
        },
    ),
    TaskTemplate(
        category="text",
        tasks_per_day=36,
        complexity="simple",
        phase="short-circuit",
        difficulty=0.3,
        tool_count_range=(0, 0),
        attachment_tokens=1500,
        output_tokens=380,
        prompts={
            "en": (
                "Summarise the attached {paper} in five bullets.",
                "Rewrite the {paper} for a customer.",
                "Review the {paper} for typos.",
            ),
            "zh": ("把附件里的{paper}总结成五点。", "把这份{paper}改写得更正式一些。"),
        },
        responses={
            "en": "Here is the text, shortened and tidied as you asked.",
            "zh": "已经按照你的要求整理好了，正文和要点都在下面。",
        },
    ),
    TaskTemplate(
        category="single_tool",
        tasks_per_day=32,
        complexity="simple",
        phase="worker",
        difficulty=0.4,
        tool_count_range=(1, 2),
        attachment_tokens=500,
        output_tokens=160,
        prompts={
            "en": (
                "Look up order {number}.",
                "Get tomorrow's forecast for {city}.",
                "Is the {service} service healthy?",
            ),
            "zh": (
                "查一下订单 {number} 的状态。",
                "查询{city}明天的天气。",
                "{service}服务正常吗？",
            ),
        },
        responses={
            "en": "I made the lookup, and its result is below.",
            "zh": "我已经调用工具完成了查询，返回的结果如下所示。",
        },
    ),
    TaskTemplate(
        category="tool_chain",
        tasks_per_day=22,
        complexity="complex",
        phase="coordinator",
        difficulty=2.3,
        tool_count_range=(3, 8),
        attachment_tokens=3000,
        output_tokens=900,
        prompts={
            "en": (
                "Find yesterday's failed {service} jobs, rerun them and tell the owners.",
                "Book a trip to {city}, file the expense and update my calendar.",
            ),
            "zh": (
                "找出昨天失败的{service}任务，重跑后通知负责人。",
                "订好去{city}的行程，提交报销，再更新日历。",
            ),
        },
        responses={
            "en": "Every step is done, and each one's result is listed below.",
            "zh": "所有步骤都已经执行完毕，每一步的结果列在下面。",
        },
    ),
    TaskTemplate(
        category="code",
        tasks_per_day=18,
        complexity="medium",
        phase="worker",
        difficulty=1.9,
        tool_count_range=(0, 2),
        attachment_tokens=4000,
        output_tokens=1400,
        prompts={
            "en": (
                "Fix the bug in the {service} retry loop.",
                "Refactor the {service} handler and add tests.",
                "Make the {service} query stop timing out.",
            ),
            "zh": (
                "{service}模块的这个函数报错了，帮我修一下。",
                "重构{service}的代码并补上测试。",
            ),
        },
        responses={
            "en": "Here is the patch, with a test that covers it.",
            "zh": "补丁已经写好，并且附上了覆盖这次改动的测试用例。",
        },
    ),
    TaskTemplate(
        category="reasoning",
        tasks_per_day=9,
        complexity="complex",
        phase="coordinator",
        difficulty=2.9,
        tool_count_range=(0, 0),
        attachment_tokens=1200,
        output_tokens=2400,
        prompts={
            "en": (
                "Design a way to shard {service}, and compare the trade-offs.",
                "Why did {service} conversions fall last week?",
                "Should we build or buy {service}?",
            ),
            "zh": (
                "设计{service}系统的分片方案，比较优缺点。",
                "分析上周{service}转化率为什么下降。",
            ),
        },
        responses={
            "en": "I weighed three options, and recommend the second.",
            "zh": "我权衡了三种做法，建议采用第二种，理由如下所述。",
        },
    ),
)
